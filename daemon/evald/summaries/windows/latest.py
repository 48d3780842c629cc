"""A window of the latest so many pairs. It keeps the pairs themselves, and so is exact."""

from collections.abc import Callable
from typing import Generic, Self

import numpy as np

from evald.join.changes import Censoring, Paired
from evald.state.keyspace import Keyspace
from evald.summaries.windows.window import S


class CountWindow(Generic[S]):
    """Twice its size is kept, so that an older pair can move up when one is taken back.

    What is kept is what would be if the rows came one by one, so batching changes nothing.
    """

    def __init__(self, size: int, empty: Callable[[], S], keyspace: Keyspace) -> None:
        self._size = size
        self._empty = empty
        self._keyspace = keyspace
        columns = keyspace.get("pairs")
        self._kept = None if columns is None else Paired(**columns)
        self.revision = self._saved_revision = 0
        self._total: tuple[int, S] | None = None  # with its revision

    @property
    def is_empty(self) -> bool:
        return self._kept is None or not len(self._kept)

    def pairs(self, with_spares: bool) -> list[Paired]:
        """In one part, or none."""
        if self._kept is None:
            return []
        return [self._kept if with_spares else self._kept[-self._size :]]

    def count_since(self, date: int) -> int:
        return 0 if self._kept is None else int(np.count_nonzero(self._kept.date >= date))

    def apply(self, rows: Paired) -> None:
        rows = rows.where(rows.censoring != Censoring.CENSORED)
        log = Paired.in_order([rows] if self._kept is None else [self._kept, rows])
        stands, room = log.sign > 0, 2 * self._size
        places: dict[tuple[int, int, int], int] = {}
        held = counted = 0
        for row in np.flatnonzero(np.isin(log.identity, log.identity[log.sign < 0])).tolist():
            pair = (log.identity[row], log.arrival[row], log.date[row])
            if stands[row]:
                places[pair] = row
            elif (place := places.pop(pair, None)) is not None:
                held, counted = min(room, held + int(np.count_nonzero(stands[counted:row]))), row
                if np.count_nonzero(stands[place:row]) <= held:  # not yet pushed out
                    held -= 1
                stands[place] = False
        held = min(room, held + int(np.count_nonzero(stands[counted:])))
        standing = np.flatnonzero(stands)
        self._kept = log[standing[len(standing) - held :]]
        self.revision += 1

    def advance(self, clock: int) -> None:
        pass

    def total(self) -> S:
        if self._total is None or self._total[0] != self.revision:
            self._total = self.revision, self._summarise(0, 2)
        return self._total[1]

    def halves(self) -> tuple[S, S]:
        return self._summarise(0, 1), self._summarise(1, 2)

    def absorb(self, other: Self) -> None:
        if other._kept is not None:
            self.apply(other._kept)
            other._kept = None
            other.revision += 1

    def save(self) -> None:
        if self.revision == self._saved_revision:
            return
        self._saved_revision = self.revision
        if self._kept is None:
            self._keyspace.delete("pairs")
        else:
            self._keyspace.put("pairs", vars(self._kept))

    def rest(self) -> None:
        self._total = None

    def _summarise(self, first_half: int, last_half: int) -> S:
        summary = self._empty()
        if self._kept is not None:
            rows = np.arange(len(self._kept))[-self._size :]
            rows = rows[first_half * len(rows) // 2 : last_half * len(rows) // 2]
            summary.add(self._kept[rows])
        return summary
