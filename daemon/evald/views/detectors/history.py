"""How many predictions had been made by any past moment, in a few hundred numbers.

Time is cut into cells of 2^j minutes, each at most a sixteenth of its age. A cell only ever merges
with its neighbour, so the result does not depend on when the merging is done.
"""

from dataclasses import dataclass, field

import numpy as np

from evald.times import MINUTE
from evald.views.facts import Floats, Ints

_LEVELS = np.arange(32, 0, -1)


@dataclass
class History:
    minutes: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # where each cell begins
    weights: Floats = field(default_factory=lambda: np.zeros(0))

    def add(self, times: Ints, weights: Floats) -> None:
        self.minutes = np.append(self.minutes, times // MINUTE)
        self.weights = np.append(self.weights, weights)
        self._merge(int(times[-1]))

    def made_by(self, times: Floats, now: int) -> Floats:
        if not len(self.minutes):
            return np.zeros_like(times)
        widths = self._merge(now)
        totals = self.weights.cumsum()
        edges = np.column_stack([self.minutes, self.minutes + widths]).ravel()
        made = np.column_stack([totals - self.weights, totals]).ravel()
        return np.asarray(np.interp(times / MINUTE, edges, made))

    def _merge(self, now: int) -> Ints:
        """Returns the width of each cell."""
        begins = ((now // MINUTE >> _LEVELS) - 16) << _LEVELS
        levels = len(_LEVELS) - begins.searchsorted(self.minutes, side="right")
        cells = self.minutes >> levels << levels
        (firsts,) = np.append(True, cells[1:] != cells[:-1]).nonzero()
        self.minutes, self.weights = cells[firsts], np.add.reduceat(self.weights, firsts)
        return 1 << levels[firsts]
