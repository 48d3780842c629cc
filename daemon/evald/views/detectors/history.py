"""How many predictions had been made by any past moment, in a few hundred numbers.

Time is cut into cells of 2^j minutes, each at most a sixteenth of its age. A cell only ever merges
with its neighbour, so the result does not depend on when the merging is done.
"""

from dataclasses import dataclass, field

import numpy as np

from evald.times import MINUTE
from evald.views.facts import Floats, Ints

# Bands of the delay from a prediction to its label, up to four years, and the middle of each.
EDGES = np.append(0, MINUTE * 2 ** np.arange(0, 21, 1 / 8))
DELAYS = (EDGES[:-1] + EDGES[1:]) / 2

_LEVELS = np.arange(32, 0, -1)
_MOST_CELLS = 1024


def band_of(delays: Ints) -> Ints:
    return EDGES[1:-1].searchsorted(delays, side="right")


@dataclass
class History:
    minutes: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # where each cell begins
    weights: Floats = field(default_factory=lambda: np.zeros(0))

    def add(self, times: Ints, weights: Floats) -> None:
        minutes = times // MINUTE
        if minutes[0] == minutes[-1]:
            minutes, weights = minutes[:1], weights.sum(keepdims=True)
        self.minutes = np.concatenate([self.minutes, minutes])
        self.weights = np.concatenate([self.weights, weights])
        if len(self.minutes) > _MOST_CELLS:
            self._merge(int(times[-1]))

    def volume(self, start: int, end: int) -> Floats:
        """For each band, the predictions whose labels with that delay fall in this period."""
        before, after = self._made_by(np.array([[start], [end]]) - DELAYS, end)
        volume: Floats = np.maximum(after - before, 0)
        return volume

    def _made_by(self, times: Floats, now: int) -> Floats:
        if not len(self.minutes):
            return np.zeros_like(times)
        widths = self._merge(now)
        edges, made = self.minutes.repeat(2), self.weights.cumsum().repeat(2)
        edges[1::2] += widths
        made[::2] -= self.weights
        return np.asarray(np.interp(times / MINUTE, edges, made))

    def _merge(self, now: int) -> Ints:
        """Returns the width of each cell."""
        begins = ((now // MINUTE >> _LEVELS) - 16) << _LEVELS
        levels = len(_LEVELS) - begins.searchsorted(self.minutes, side="right")
        cells = self.minutes >> levels << levels
        (firsts,) = np.append(True, cells[1:] != cells[:-1]).nonzero()
        self.minutes, self.weights = cells[firsts], np.add.reduceat(self.weights, firsts)
        return 1 << levels[firsts]
