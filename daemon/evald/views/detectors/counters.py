"""The counts that are watched for a rise: one for each cell, and one for each layer of cost.

A layer is the part of an event's cost between two powers of two, as in reinsurance. No event adds
more than the layer's width to it, so it behaves like a count however heavy-tailed the amounts are.
Layers see what no single cell shows: larger amounts, or a rise spread thinly over many cells.
The cells add up to the whole cost, and so do the layers.
"""

import numpy as np

from evald.views.detectors.rows import Rows
from evald.views.facts import Bools, Floats, Ints, Paired
from metrics_core import CostMatrix

# The rows of a tally, which has a column for each counter. TESTED is the part of WEIGHT that may
# count as evidence, and EXPOSURE is what WEIGHT is expected to grow in proportion to. SPREAD is
# the variance that WEIGHT shows from bucket to bucket; for independent events it is about SQUARE.
WEIGHT, TESTED, SQUARE, SPREAD, AMOUNT, EXPOSURE = range(6)
TALLY = Rows("weight", "tested", "square", "spread", "amount", "exposure")

_EDGES = np.append(0, 2.0 ** np.arange(-10, 41))
_WIDTHS = np.diff(_EDGES)
LAYERS = len(_WIDTHS)


class Counters:
    def __init__(self, costs: CostMatrix) -> None:
        self._costs = costs
        self._decisions = costs.fixed.shape[1]
        self.cells = slice(0, costs.fixed.size)
        self.layers = slice(costs.fixed.size, None)
        self.size = costs.fixed.size + LAYERS
        # Where a right answer earns something, a wrong one also costs that gain.
        fixed, per_amount = (
            (part - np.minimum(part.diagonal(), 0)[:, None]).ravel()
            for part in (costs.fixed, costs.per_amount)
        )
        self._fixed = np.append(fixed, np.ones(LAYERS))
        self._per_amount = np.append(per_amount, np.zeros(LAYERS))
        self.prices = {"fixed": fixed.tolist(), "per_amount": per_amount.tolist()}
        self._is_costly = (fixed > 0) | (per_amount > 0)
        self.costly_cells = np.flatnonzero(self._is_costly).tolist()

    def empty(self) -> Floats:
        return np.zeros((EXPOSURE + 1, self.size))

    def tally(self, pairs: Paired, tested: Bools) -> Floats:
        """Without spread or exposure. A take-back lowers the weight, yet adds to its variance."""
        tally = self.empty()
        cells, weights = self._cell(pairs), pairs.sign * pairs.weight
        columns = {WEIGHT: weights, TESTED: weights * tested, SQUARE: weights**2}
        for row, column in [*columns.items(), (AMOUNT, weights * pairs.amount)]:
            tally[row] = np.bincount(cells, column, self.size)

        costly, costs = self.costly(pairs)
        if len(costly):
            top = _top_layer(costs)
            filled = np.minimum((costs - _EDGES[top]) / _WIDTHS[top], 1)
            for row, column in columns.items():
                power, values = 2 if row == SQUARE else 1, column[costly]
                ending = np.bincount(top, values, LAYERS + 1)
                passing = ending[:0:-1].cumsum()[::-1]
                partial = np.bincount(top, values * filled**power, LAYERS)
                tally[row, self.layers] = (passing + partial) * _WIDTHS**power
        return tally

    def costly(self, pairs: Paired) -> tuple[Ints, Floats]:
        """The rows that cost something, and what each costs."""
        cells = self._cell(pairs)
        (rows,) = self._is_costly[cells].nonzero()
        costs = self._fixed[cells[rows]] + self._per_amount[cells[rows]] * pairs.amount[rows]
        return rows[costs > 0], costs[costs > 0]

    def top_layers(self, pairs: Paired) -> tuple[Ints, Ints]:
        """The rows that cost something, and the highest layer that each reaches."""
        costly, costs = self.costly(pairs)
        return costly, _top_layer(costs)

    def cost_rate(self, tally: Floats) -> float | None:
        """The cost of a unit of exposure, as the matrix gives it: gains count against it."""
        weight, amount, exposure = tally[[WEIGHT, AMOUNT, EXPOSURE], self.cells]
        costs = self._costs.fixed.ravel() * weight + self._costs.per_amount.ravel() * amount
        return float((costs / exposure).sum()) if exposure.all() else None

    def loss_rates(self, tally: Floats) -> Floats:
        """What each counter loses for a unit of exposure."""
        costs = np.maximum(self._fixed * tally[WEIGHT] + self._per_amount * tally[AMOUNT], 0)
        rates = np.zeros(self.size)
        np.divide(costs, tally[EXPOSURE], rates, where=tally[EXPOSURE] > 0)
        return rates

    def _cell(self, pairs: Paired) -> Ints:
        cells: Ints = pairs.actual * self._decisions + pairs.decision
        return cells


def _top_layer(costs: Floats) -> Ints:
    return _EDGES[1:-1].searchsorted(costs)
