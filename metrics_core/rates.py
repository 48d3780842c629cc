"""Rates of a confusion matrix, by weight. A decision that names no class is never right."""

import math
from collections.abc import Iterable

import numpy as np

from metrics_core.batches import WW
from metrics_core.confusion import Confusion
from metrics_core.summary import Floats, Ints, ratio


def accuracy(confusion: Confusion) -> float | None:
    right, wrong = _right_and_wrong(confusion)
    return ratio(right, right + wrong)


def error_rate(confusion: Confusion) -> float | None:
    right, wrong = _right_and_wrong(confusion)
    return ratio(wrong, right + wrong)


def balanced_accuracy(confusion: Confusion) -> float | None:
    return macro(recall(confusion, index) for index in range(confusion.classes))


def mcc(confusion: Confusion) -> float | None:
    tp, fp, fn, tn = _each_against_the_rest(confusion)
    spread = math.sqrt((tp + fp) @ (fn + tn)) * math.sqrt((tp + fn) @ (fp + tn))
    return _within_one(ratio((tp * tn - fp * fn).sum(), spread))


def kappa(confusion: Confusion) -> float | None:
    tp, fp, fn, tn = _each_against_the_rest(confusion)
    return _within_one(ratio((tp * tn - fp * fn).sum(), ((tp + fn) * (fn + tn)).sum()))


def effective_size(confusion: Confusion) -> float:
    """Kish's: how many unweighted pairs would give a mean as precise."""
    return _effective_size(confusion.weights.sum(), confusion.sums[..., WW].sum(), confusion.count)


def precision(confusion: Confusion, index: int) -> float | None:
    decided = confusion.weights[:, index]
    return ratio(decided[index], decided.sum())


def recall(confusion: Confusion, index: int) -> float | None:
    true = confusion.weights[index]
    return ratio(true[index], true.sum())


def f1(confusion: Confusion, index: int) -> float | None:
    weights = confusion.weights
    return ratio(2 * weights[index, index], weights[index].sum() + weights[:, index].sum())


def false_positive_rate(confusion: Confusion, index: int) -> float | None:
    rest = np.delete(confusion.weights, index, axis=0).sum(axis=0)
    return ratio(rest[index], rest.sum())


def precision_stderr(confusion: Confusion, index: int) -> float | None:
    column = np.s_[:, index]
    return _share_stderr(
        confusion.weights[column], confusion.sums[column][:, WW], confusion.counts[column], index
    )


def recall_stderr(confusion: Confusion, index: int) -> float | None:
    return _share_stderr(
        confusion.weights[index], confusion.sums[index][:, WW], confusion.counts[index], index
    )


def macro(values: Iterable[float | None]) -> float | None:
    """The mean over the classes for which a metric is defined."""
    defined = [value for value in values if value is not None]
    return ratio(sum(defined), len(defined))


def _right_and_wrong(confusion: Confusion) -> tuple[float, float]:
    weights = confusion.weights
    right = weights.trace()
    np.fill_diagonal(weights, 0)
    return right, weights.sum()


def _each_against_the_rest(confusion: Confusion) -> tuple[Floats, Floats, Floats, Floats]:
    """TP, FP, FN and TN of each decision. None is a difference, which would lose small cells."""
    square = np.zeros((confusion.decisions, confusion.decisions))
    square[: confusion.classes] = confusion.weights
    others = 1 - np.eye(confusion.decisions)
    wrong = square * others
    neither = (others @ square * others).sum(axis=1)
    return square.diagonal(), wrong.sum(axis=0), wrong.sum(axis=1), neither


def _within_one(value: float | None) -> float | None:
    return None if value is None else min(max(value, -1.0), 1.0)


def _effective_size(weight: float, squares: float, count: int) -> float:
    size = ratio(weight**2, squares)
    return float(count if size is None else min(max(size, 1), count))


def _share_stderr(weights: Floats, squares: Floats, counts: Ints, index: int) -> float | None:
    """Of one cell's share of its row or column.

    As in Agresti and Coull's interval, two hits and two misses of typical weight are added, so
    that a share of 0 or 1 on a few pairs does not pass for certain.
    """
    total = weights.sum()
    if total <= 0:
        return None
    squares = np.maximum(squares, 0)
    typical = total / _effective_size(total, squares.sum(), int(counts.sum()))
    total += 4 * typical
    share = (weights[index] + 2 * typical) / total
    hits = squares[index] + 2 * typical**2
    misses = squares.sum() - squares[index] + 2 * typical**2
    return float(math.sqrt(hits * (1 - share) ** 2 + misses * share**2) / total)
