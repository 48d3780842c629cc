"""The stretch of history from which the usual is learned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from evald.detectors.incidents import Incident
from evald.join.changes import Bools, Floats, Ints
from evald.summaries.history.history import History
from evald.summaries.history.sums import Sums
from evald.summaries.history.tables import SCORES, HistoryTable
from evald.times import DAY, HOUR, MINUTE

MEMORY = 28 * DAY
LEAST_AGE = HOUR
_SET_ASIDE = 12 * HOUR  # the latest, so that what is being judged has not already been learned
_REFITS = (10 * MINUTE, HOUR, 6 * HOUR, DAY)


def fitting_times(origin: int, edge: int) -> tuple[int, int]:
    """When the usual was last learned, and when it next will be: less often as the monitor ages."""
    period = max(p for p in _REFITS if p <= max(_REFITS[0], (edge // p * p - origin) // 4))
    return edge // period * period, (edge // period + 1) * period


@dataclass(frozen=True)
class Past:
    now: int
    start: int
    end: int
    width: int
    incidents: Sequence[Incident]

    @classmethod
    def before(
        cls,
        history: History,
        now: int,
        origin: int,
        incidents: Sequence[Incident],
        further: int = 0,
    ) -> Self:
        is_young = now - origin < 2 * DAY and history.finest_width(SCORES, origin) == MINUTE
        width = MINUTE if is_young else HOUR
        end = max(now - _SET_ASIDE, (origin + now) // 2) // width * width
        start = max(-(-origin // width) * width, end - MEMORY - further // width * width)
        return cls(now, start, max(end, start + width), width, incidents)

    @property
    def times(self) -> Ints:
        return np.arange(self.start, self.end, self.width)

    @property
    def is_calm(self) -> Bools:
        times = self.times
        is_calm = np.ones(len(times), bool)
        for incident in self.incidents:
            end = self.now if incident.end is None else incident.end
            is_calm &= (times + self.width <= incident.onset) | (times >= end)
        return is_calm

    def read(self, history: History, table: HistoryTable) -> Sums:
        """With the place of each row among the `times`."""
        rows = history.buckets(table, self.width, self.start, self.end)
        return rows | {"place": (rows["bucket"] - self.start) // self.width}

    def spread_out(self, places: Ints, values: Floats) -> Floats:
        """From (series, rows) to (series, buckets)."""
        size = (self.end - self.start) // self.width
        return np.array([np.bincount(places, row, size) for row in values], float)
