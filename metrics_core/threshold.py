"""What two classes would cost at other thresholds. A score at the threshold decides positive."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from metrics_core.bins import AMOUNT, WEIGHT, scores_of
from metrics_core.cost import CostMatrix, total_cost
from metrics_core.evaluation import Evaluation
from metrics_core.summary import Floats, Ints

THRESHOLD_GRID = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5),
    *(0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999),
)


@dataclass(frozen=True)
class Advice:
    threshold: float  # the cheapest on the older pairs
    saving: float  # on an event of the newer pairs, against the decisions really taken
    positive_change: float  # in the share of positive decisions among the newer pairs


def advise(older: Evaluation, newer: Evaluation, costs: CostMatrix) -> Advice | None:
    """Chooses on one set of pairs and measures on another, so that the saving is out of sample."""
    past, present = _sweep(older, costs), _sweep(newer, costs)
    if past is None or present is None or not (past.both_classes and present.both_classes):
        return None
    threshold = float(past.thresholds[past.costs.argmin()])
    step = present.step_at(threshold)
    weights = newer.scored.weights
    return Advice(
        threshold,
        saving=float(total_cost(newer.scored, costs) / weights.sum() - present.costs[step]),
        positive_change=float(
            present.positives[step] - weights[:, newer.positive].sum() / weights.sum()
        ),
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
        both_classes=bool(weights.any(axis=1).all()),
    )


def _from_each_on(values: Floats) -> Floats:
    return np.append(values[::-1].cumsum()[::-1], 0)
