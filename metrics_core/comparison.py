"""How much more a challenger costs than the champion, on an event.

Costly errors are rare and their amounts heavy-tailed. A sample that lacks the large ones is low in
both mean and variance, so the textbook interval falls short on that side. These reach further
there; tests/bench/interval_coverage.py measures them, and the constants below were set by it.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from metrics_core.batches import W
from metrics_core.confusion import Confusion
from metrics_core.cost import CostMatrix, expected_cost, squared_costs, weighted_costs
from metrics_core.rates import effective_size
from metrics_core.summary import Floats, Ints

FEWEST_ERRORS = 20
_Z = 1.959964
_HEAVIEST_TAIL = 3.5
_GREATEST_SKEW = 4
_BORROWED_VARIANCE = 0.5


@dataclass(frozen=True)
class Difference:
    """The challenger's expected cost less the champion's, with its 95% interval if it has one.

    >>> from metrics_core import Pairs
    >>> challenger, champion = Confusion(2), Confusion(2)
    >>> challenger.add(Pairs([0, 0, 1, 1], [0, 1, 1, 0]))
    >>> champion.add(Pairs([1], [1]))
    >>> unpaired(challenger, champion, CostMatrix.zero_one(2))
    Difference(value=0.5, low=None, high=None)
    """

    value: float
    low: float | None
    high: float | None


def unpaired(challenger: Confusion, champion: Confusion, costs: CostMatrix) -> Difference | None:
    """For versions that decided on different events, as a canary does."""
    if expected_cost(challenger, costs) is None or expected_cost(champion, costs) is None:
        return None
    sides, both = (challenger, champion), challenger.merge(champion)
    ours, theirs, pooled = (
        _Mean.of(part.counts, part.sums, costs.fixed, costs.per_amount) for part in (*sides, both)
    )
    gap = _Mean(
        ours.value - theirs.value, ours.variance + theirs.variance, ours.third - theirs.third
    )
    # A side may have few errors because it is good, if it has pairs enough to have made more.
    usual = _errors(both) / both.count
    if min(max(_errors(side), usual * side.count) for side in sides) < FEWEST_ERRORS:
        return Difference(gap.value, None, None)
    # A small canary may not yet have met the large amounts that its traffic is known to hold.
    if_alike = pooled.variance * sum(effective_size(both) / effective_size(side) for side in sides)
    return gap.interval(least_variance=_BORROWED_VARIANCE * if_alike)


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
    if cells[:, W].sum() <= 0:
        return None
    fixed = costs.fixed[truth, ours] - costs.fixed[truth, theirs]
    per_amount = costs.per_amount[truth, ours] - costs.per_amount[truth, theirs]
    gap = _Mean.of(pairs, cells, fixed, per_amount)
    if pairs[ours != theirs].sum() < FEWEST_ERRORS:
        return Difference(gap.value, None, None)
    return gap.interval()


@dataclass(frozen=True)
class _Mean:
    """A mean cost, with the second and third cumulants of its sampling error."""

    value: float
    variance: float
    third: float

    @staticmethod
    def of(counts: Ints, sums: Floats, fixed: Floats, per_amount: Floats) -> "_Mean":
        weight = np.maximum(sums[..., W], 0).sum()
        value = weighted_costs(sums, fixed, per_amount).sum() / weight
        first = weighted_costs(sums, fixed - value, per_amount) / weight
        second = squared_costs(sums, fixed - value, per_amount) / weight**2
        variance = second.sum()

        # No cubes are kept. A cell's Σx³ is (Σx²)²/Σx if its costs x are all alike, and a few
        # times that if they have a tail, which a sample's dispersion understates.
        telling = first**2 > 1e-12 * second
        first, second = first[telling], second[telling]
        dispersion = counts[telling] * second / first**2
        third = np.minimum(dispersion**4, _HEAVIEST_TAIL) * second**2 / first
        return _Mean(float(value), float(variance), float(third.sum()))

    def interval(self, least_variance: float = 0) -> Difference:
        """The normal interval, with Cornish and Fisher's term for skew added to the long side."""
        skew = self.third / (self.variance**1.5 or 1)
        stretch = min(abs(skew), _GREATEST_SKEW) * (2 * _Z**2 + 1) / 6
        short, long = (
            max(reach * math.sqrt(self.variance), _Z * math.sqrt(least_variance))
            for reach in (_Z, _Z + stretch)
        )
        down, up = (short, long) if skew > 0 else (long, short)
        return Difference(self.value, self.value - down, self.value + up)


def _errors(confusion: Confusion) -> int:
    return confusion.count - int(confusion.counts.trace())
