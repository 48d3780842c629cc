"""What two classes would cost at other thresholds. A score at the threshold decides positive."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from metrics_core.bins import AMOUNT, WEIGHT, scores_of
from metrics_core.cost import CostMatrix, squared_costs, total_cost
from metrics_core.evaluation import Evaluation
from metrics_core.summary import Floats, Ints

THRESHOLD_GRID = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5),
    *(0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999),
)
_BEYOND_CHANCE = 2.33  # one-sided, at 1%
_LEAST_SAVING = 0.02  # of the cost; the last few labels, which are still out, could explain less
_UNSEEN_FLIPS = 2  # of each class: that none was met between two thresholds may be luck


@dataclass(frozen=True)
class Advice:
    threshold: float  # the cheapest on the older pairs
    saving: float  # on an event of the newer pairs, against the decisions really taken
    positive_change: float  # in the share of positive decisions among the newer pairs
    stderr: float  # of the saving
    cost: float  # of an event of the newer pairs, as they were decided

    @property
    def is_worth_taking(self) -> bool:
        return self.saving > max(_BEYOND_CHANCE * self.stderr, _LEAST_SAVING * abs(self.cost))


def advise(older: Evaluation, newer: Evaluation, costs: CostMatrix) -> Advice | None:
    """Chooses on one set of pairs and measures on another, so that the saving is out of sample."""
    past, present = _sweep(older, costs), _sweep(newer, costs)
    if past is None or present is None or not (past.both_classes and present.both_classes):
        return None
    threshold = float(past.thresholds[past.costs.argmin()])
    step = present.step_at(threshold)
    weights = newer.scored.weights
    paid = float(total_cost(newer.scored, costs) / weights.sum())
    return Advice(
        threshold,
        saving=float(paid - present.costs[step]),
        positive_change=float(
            present.positives[step] - weights[:, newer.positive].sum() / weights.sum()
        ),
        stderr=_saving_stderr(newer, present, step, costs),
        cost=paid,
    )


def cost_curve(evaluation: Evaluation, costs: CostMatrix, thresholds: ArrayLike) -> Floats | None:
    """The expected cost at each threshold. None unless there are pairs and each has a score."""
    sweep = _sweep(evaluation, costs)
    return None if sweep is None else sweep.costs[sweep.step_at(thresholds)]


@dataclass(frozen=True)
class _Sweep:
    """Each threshold that decides differently, rising. The last one decides nothing positive."""

    thresholds: Floats
    costs: Floats
    positives: Floats
    positives_by_class: Floats  # weights, of the negative class and then the positive
    both_classes: bool

    def step_at(self, thresholds: ArrayLike) -> Ints:
        return self.thresholds[:-1].searchsorted(np.asarray(thresholds, np.float64))


def _sweep(evaluation: Evaluation, costs: CostMatrix) -> _Sweep | None:
    positive = evaluation.positive
    if positive is None or evaluation.unscored.count or not evaluation.scored.weights.any():
        return None
    keys, _, sums = evaluation.sketches[positive].bins.at_middles()
    weights, scores = sums[WEIGHT], scores_of(keys)
    if not weights.any():
        return None
    sides = [1 - positive, positive]
    if_negative, if_positive = (
        costs.fixed[sides, decision] @ weights + costs.per_amount[sides, decision] @ sums[AMOUNT]
        for decision in sides
    )
    return _Sweep(
        thresholds=np.append(scores, np.nextafter(scores[-1], np.inf)),
        costs=(np.append(0, if_negative.cumsum()) + _from_each_on(if_positive)) / weights.sum(),
        positives=_from_each_on(weights.sum(axis=0)) / weights.sum(),
        positives_by_class=np.array([_from_each_on(row) for row in weights]),
        both_classes=bool(weights.any(axis=1).all()),
    )


def _saving_stderr(evaluation: Evaluation, sweep: _Sweep, step: Ints, costs: CostMatrix) -> float:
    """Only the pairs whose decision flips count, each with the mean square stake of its class."""
    confusion, positive = evaluation.scored, evaluation.positive or 0
    sides = [1 - positive, positive]
    taken = confusion.weights[sides, positive]
    # Decisions that no threshold gave also flip where they differ from the nearest one's.
    astray = np.abs(sweep.positives_by_class - taken[:, None]).sum(axis=0).min()
    flipped = np.abs(sweep.positives_by_class[:, step] - taken) + astray
    fixed, per_amount = (
        part[sides, positive] - part[sides, 1 - positive]
        for part in (costs.fixed, costs.per_amount)
    )
    squares = squared_costs(confusion.sums[sides].sum(axis=1), fixed, per_amount)
    shares = flipped / confusion.weights[sides].sum(axis=1)
    shares += _UNSEEN_FLIPS / confusion.counts[sides].sum(axis=1)
    return float(np.sqrt(squares @ shares) / confusion.weights.sum())


def _from_each_on(values: Floats) -> Floats:
    return np.append(values[::-1].cumsum()[::-1], 0)
