"""How well scores rank the positives above the negatives."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from metrics_core.bins import COUNT, SQUARE, WEIGHT, Bins, Keys
from metrics_core.sketch import ScoreSketch
from metrics_core.summary import Floats

FPR_GRID = (
    *(0.0, 0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075),
    *(0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0),
)


class Roc:
    """The ROC curve of a sketch, with each bin taken at its middle.

    >>> from metrics_core import Pairs
    >>> sketch = ScoreSketch()
    >>> sketch.add(Pairs([0, 0, 1, 1, 1], [0, 1, 0, 1, 1], scores=[0.1, 0.6, 0.4, 0.7, 0.9]))
    >>> curve = roc(sketch)
    >>> round(curve.auc, 3), round(curve.stderr, 3), round(curve.average_precision, 3)
    (0.833, 0.236, 0.917)
    >>> curve.tpr_at([0, 0.5]).round(3).tolist()
    [0.667, 1.0]
    """

    def __init__(self, bins: Bins) -> None:
        self._bins = bins
        self._sums = bins.at_middles().sums[..., ::-1]  # from the highest score down
        self._weights = self._sums[WEIGHT]
        running = np.pad(self._weights.cumsum(axis=1), ((0, 0), (1, 0)))
        self._totals = running[:, -1:]
        self._fpr, self._tpr = running / self._totals

    @cached_property
    def auc(self) -> float:
        """The chance that a positive outscores a negative. Ties count half."""
        return min(float(np.trapezoid(self._tpr, self._fpr)), 1.0)

    @cached_property
    def error_bound(self) -> float:
        """The AUC of the scores themselves is at most this far from `auc`, rounding aside."""
        lows, highs = self._bins.lows, self._bins.highs
        if (lows == highs).all():
            return 0.0
        least, most = self._auc_with(highs, lows), self._auc_with(lows, highs)
        return max(self.auc - least, most - self.auc, 0.0)

    @cached_property
    def stderr(self) -> float | None:
        """DeLong's standard error of `auc`. It takes two pairs of each class."""
        counts = self._sums[COUNT].sum(axis=1)
        if counts.min() < 2:
            return None
        # For a pair of either class, the share of the other class that it is in order with.
        in_order = np.array([_between(self._tpr), 1 - _between(self._fpr)])
        squares = np.maximum(self._sums[SQUARE], 0) / self._totals**2
        variances = (squares * (in_order - self.auc) ** 2).sum(axis=1)
        return math.sqrt(variances @ (counts / (counts - 1)))

    @cached_property
    def average_precision(self) -> float:
        false, true = self._weights.cumsum(axis=1)
        found = self._weights[1] > 0
        precision = true[found] / (true + false)[found]
        return float(np.average(precision, weights=self._weights[1, found]))

    def tpr_at(self, fprs: ArrayLike) -> Floats:
        """The curve's height at each false-positive rate; its top, where it rises straight up."""
        rates = np.clip(np.asarray(fprs, np.float64), 0, 1)
        fpr, tpr = np.append(self._fpr, 2), np.append(self._tpr, 1)
        left = fpr.searchsorted(rates, "right") - 1
        along = (rates - fpr[left]) / (fpr[left + 1] - fpr[left])
        heights: Floats = tpr[left] + along * (tpr[left + 1] - tpr[left])
        return heights

    def _auc_with(self, negatives_at: Keys, positives_at: Keys) -> float:
        negatives, positives = self._bins.sums[WEIGHT] / self._totals
        order = negatives_at.argsort(kind="stable")
        keys, below = negatives_at[order], np.append(0, negatives[order].cumsum())
        beaten = below[keys.searchsorted(positives_at, "left")]
        beaten_or_tied = below[keys.searchsorted(positives_at, "right")]
        return float((positives * (beaten + beaten_or_tied)).sum() / 2)


def roc(sketch: ScoreSketch) -> Roc | None:
    """None unless the sketch holds both classes."""
    bins = sketch.bins
    return Roc(bins) if bins.sums[WEIGHT].any(axis=1).all() else None


def binned_auc(negatives: Floats, positives: Floats, most_ties: float) -> float | None:
    """From the weights in even bins of rising score. None if too many pairs of them share a bin.

    Where the log odds rise by b from bin to bin, a positive beats a negative of its own bin with a
    chance of about 1/2 + b/12.

    >>> binned_auc(np.array([3.0, 1, 0, 0]), np.array([0.0, 0, 1, 1]), most_ties=0.1)
    1.0
    """
    if min(negatives.sum(), positives.sum()) <= 0:
        return None
    negatives, positives = negatives / negatives.sum(), positives / positives.sum()
    ties = negatives * positives
    if ties.sum() > most_ties:
        return None
    beaten, shared = positives @ (negatives.cumsum() - negatives / 2), np.flatnonzero(ties)
    if len(shared) > 1:
        rises = np.gradient(np.log(positives[shared] / negatives[shared]), shared)
        beaten += ties[shared] @ rises.clip(-3, 3) / 12
    return float(np.clip(beaten, 0, 1))


def _between(rates: Floats) -> Floats:
    return (rates[:-1] + rates[1:]) / 2
