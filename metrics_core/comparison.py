"""How much more a challenger costs than the champion, on an event."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from metrics_core.batches import W
from metrics_core.confusion import Confusion
from metrics_core.cost import (
    CostMatrix,
    expected_cost,
    expected_cost_stderr,
    squared_costs,
    weighted_costs,
)

FEWEST_ERRORS = 30
_Z = 1.959964


@dataclass(frozen=True)
class Difference:
    """The challenger's expected cost less the champion's, with its 95% interval if it has one."""

    value: float
    low: float | None
    high: float | None


def unpaired(challenger: Confusion, champion: Confusion, costs: CostMatrix) -> Difference | None:
    """For versions that decided on different events, as a canary does."""
    ours, theirs = expected_cost(challenger, costs), expected_cost(champion, costs)
    if ours is None or theirs is None:
        return None
    sides = challenger, champion
    if min(side.count - side.counts.trace() for side in sides) < FEWEST_ERRORS:
        return Difference(ours - theirs, None, None)
    stderr = math.hypot(*(expected_cost_stderr(side, costs) or 0 for side in sides))
    return Difference(ours - theirs, ours - theirs - _Z * stderr, ours - theirs + _Z * stderr)


def paired(
    actual: ArrayLike,
    challenger_decision: ArrayLike,
    champion_decision: ArrayLike,
    counts: ArrayLike,
    sums: ArrayLike,
    costs: CostMatrix,
) -> Difference | None:
    """For versions that decided on the same events, from parallel arrays of joint cells."""
    truth, ours, theirs, pairs = (
        np.asarray(column, np.int64)
        for column in (actual, challenger_decision, champion_decision, counts)
    )
    cells = np.asarray(sums, np.float64).reshape(-1, 5)
    weight = float(cells[:, W].sum())
    if weight <= 0:
        return None
    fixed = costs.fixed[truth, ours] - costs.fixed[truth, theirs]
    per_amount = costs.per_amount[truth, ours] - costs.per_amount[truth, theirs]
    value = float(weighted_costs(cells, fixed, per_amount).sum()) / weight
    if pairs[ours != theirs].sum() < FEWEST_ERRORS:
        return Difference(value, None, None)
    stderr = math.sqrt(squared_costs(cells, fixed - value, per_amount).sum()) / weight
    return Difference(value, value - _Z * stderr, value + _Z * stderr)
