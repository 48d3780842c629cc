"""A 95% interval for the cost of an event, where errors are rare and their sizes heavy-tailed.

The cost is a weighted sum of Poisson counts, so this is Fay and Feuer's interval: each end is a
quantile of the gamma distribution with the sum's mean and variance, and the upper one allows for
one more large loss. So it is not empty where no error has been seen.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from metrics_core.confusion import Confusion
from metrics_core.cost import CostMatrix, expected_cost, squared_costs, weighted_costs

_Z = 1.959964


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


def cost_interval(
    confusion: Confusion, costs: CostMatrix, loss_sizes: ArrayLike
) -> Interval | None:
    """`loss_sizes` is a large loss for each cell: Σ(weight × cost)² / Σ weight × cost so far.

    >>> from metrics_core import Pairs
    >>> confusion = Confusion(2)
    >>> confusion.add(Pairs([0] * 1000, [0] * 1000))
    >>> interval = cost_interval(confusion, CostMatrix.zero_one(2), 1)
    >>> interval.low, round(interval.high, 4)
    (0.0, 0.0037)
    """
    if (mean := expected_cost(confusion, costs)) is None:
        return None
    weights, sums = confusion.weights, confusion.sums
    # What most events cost alike is no rare event, so costs are counted from there.
    fixed = costs.fixed - costs.fixed.flat[weights.argmax()]
    parts = weighted_costs(sums, fixed, costs.per_amount)
    squares = squared_costs(sums, fixed, costs.per_amount)
    sizes = np.maximum(np.asarray(loss_sizes), np.abs(fixed))
    reaches, largest = [], 0.0
    for sign in (1, -1):  # losses, and then gains
        possible = (sign * fixed > 0) | (sign * costs.per_amount > 0)
        total, variance = (sign * parts).clip(0).sum(), squares[sign * parts > 0].sum()
        size = max(sizes[possible].max(initial=0), variance / total if total else 0)
        reaches.append(gamma_reach(total, variance, size)[::sign])
        largest = max(largest, size)
    # Common errors are binomial, and vary less than Poisson counts.
    centred = squared_costs(sums, costs.fixed - mean, costs.per_amount).sum()
    narrowing = math.sqrt(min(1, (centred + largest**2) / (squares.sum() + largest**2 or 1)))
    down, up = np.hypot(reaches[0], reaches[1]) * narrowing / weights.sum()
    least = costs.fixed.min() if (costs.per_amount >= 0).all() else -math.inf
    most = costs.fixed.max() if (costs.per_amount <= 0).all() else math.inf
    low, high = max(mean - down, min(least, mean)), min(mean + up, max(most, mean))
    return Interval(mean, float(low), float(high))


def gamma_reach(total: float, variance: float, one_more: float = 0) -> tuple[float, float]:
    """How far the interval of a sum of losses reaches below it, and above."""
    high = _gamma_quantile(total + one_more, variance + one_more**2, _Z)
    return total - _gamma_quantile(total, variance, -_Z), high - total


def _gamma_quantile(mean: float, variance: float, z: float) -> float:
    """Wilson and Hilferty's: the cube root is nearly normal, from a shape of 1 on."""
    if mean <= 0:
        return 0.0
    if variance > mean**2:
        return 0.0 if z < 0 else _gamma_quantile(mean, mean**2, z) * math.sqrt(variance) / mean
    ninth = variance / mean**2 / 9
    return mean * max(1 - ninth + z * math.sqrt(ninth), 0) ** 3
