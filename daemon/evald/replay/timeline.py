"""Events in the order of their times, handed out up to a moving clock."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evald.decode.columns import Events, Rows
from evald.errors import EvaldError
from evald.gauges.calendar import Calendar
from evald.times import NO_TIME

_BATCH_EVENTS = 40_000
MOST_STEPS = 600_000  # over a year of minutes


class Timeline:
    """Equal times are ordered by stream and then by id, so the order of rows does not matter.

    Only events of one id at one time keep the order of their rows: nothing else can order them.
    """

    def __init__(self, events: Events) -> None:
        self._events = events
        self._predictions = _order(events.predictions)
        self._outcomes = _order(events.outcomes)
        arrivals = np.concatenate(
            [
                events.predictions["arrival"][self._predictions],
                events.outcomes["arrival"][self._outcomes],
            ]
        )
        merged = np.argsort(arrivals, kind="stable")
        self._arrivals = arrivals[merged]
        self._is_prediction = merged < len(events.predictions)
        self._given = 0

        timed = self._arrivals[np.searchsorted(self._arrivals, NO_TIME, "right") :]
        self.first, self.last = (int(timed[0]), int(timed[-1])) if len(timed) else (NO_TIME,) * 2

    def edges(self, calendar: Calendar) -> NDArray[np.int64]:
        """Those of the periods from the first event to the last."""
        self.require_times()
        return calendar.edges(self.first, self.last, MOST_STEPS)

    def steps(self, calendar: Calendar) -> list[int]:
        """The edges from the first time to just before the last."""
        return [edge for edge in self.edges(calendar).tolist() if self.first <= edge < self.last]

    def require_times(self) -> None:
        if self.last == NO_TIME:
            raise EvaldError("--every needs times, and no event has one: set `fields: {time: ...}`")

    def until(self, clock: int) -> Iterator[tuple[Events, int]]:
        """Batches of what has not been given yet, each with its clock. The last has this one."""
        end = int(np.searchsorted(self._arrivals, clock, "right"))
        while end - self._given > _BATCH_EVENTS:
            batch = self._take(_BATCH_EVENTS)
            yield batch, int(self._arrivals[self._given - 1])
        yield self._take(end - self._given), clock

    def _take(self, count: int) -> Events:
        share = int(self._is_prediction[self._given : self._given + count].sum())
        predictions, self._predictions = np.split(self._predictions, [share])
        outcomes, self._outcomes = np.split(self._outcomes, [count - share])
        self._given += count
        events = self._events
        # Rejections have no time, so they go with the first batch only.
        self._events = replace(events, rejections=[], skipped={}, mistimed=0)
        return Events(
            events.predictions.take(predictions),
            events.outcomes.take(outcomes),
            events.names,
            events.rejections,
            events.skipped,
            events.mistimed,
            origins=events.origins,
            ids=events.ids,
        )


def _order(rows: Rows) -> NDArray[np.intp]:
    """Files come nearly in order of time, so only ties pay for a sort by id."""
    order = np.argsort(rows["arrival"], kind="stable")
    as_next = np.diff(rows["arrival"][order]) == 0
    is_tied = (np.append(as_next, False) | np.append(False, as_next))[: len(rows)]
    tied = order[is_tied]
    id_halves = rows["id"][tied].view("<u8")[::2]
    order[is_tied] = tied[np.lexsort((id_halves, rows["arrival"][tied]))]
    return order
