"""A window of the latest so many pairs. It keeps the pairs themselves, and so is exact."""

from collections.abc import Callable
from typing import Generic, Self

import numpy as np

from evald.state.shelf import Shelf
from evald.views.facts import Paired, Sight
from evald.views.windows.window import S


class Latest(Generic[S]):
    """Twice its size is kept, so that an older pair can move up when one is taken back.

    A pair that was taken back keeps its place, with a sign of 0: what is kept then depends only on
    what was added, and not on how that was batched.
    """

    def __init__(self, size: int, empty: Callable[[], S], shelf: Shelf) -> None:
        self._size = size
        self._empty = empty
        self._shelf = shelf
        columns = shelf.get("pairs")
        self._kept = None if columns is None else Paired(**columns)
        self.revision = self._saved_revision = 0

    @property
    def is_empty(self) -> bool:
        return self._kept is None or not self._kept.sign.any()

    def apply(self, rows: Paired) -> None:
        rows = rows.where(rows.sight != Sight.CENSORED)
        log = Paired.in_order([rows] if self._kept is None else [self._kept, rows])
        taken_back = log.sign < 0
        standing: dict[tuple[int, int, int], int] = {}
        for row in np.flatnonzero(np.isin(log.identity, log.identity[taken_back])).tolist():
            pair = (log.identity[row], log.arrival[row], log.date[row])
            if log.sign[row] > 0:
                standing[pair] = row
            elif log.sign[row] < 0 and pair in standing:
                log.sign[standing.pop(pair)] = 0
        self._kept = log[np.flatnonzero(~taken_back)[-2 * self._size :]]
        self.revision += 1

    def advance(self, clock: int) -> None:
        pass

    def total(self) -> S:
        return self._summarise(0, 2)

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
            self._shelf.delete("pairs")
        else:
            self._shelf.put("pairs", vars(self._kept))

    def _summarise(self, first_half: int, last_half: int) -> S:
        summary = self._empty()
        if self._kept is not None:
            rows = np.flatnonzero(self._kept.sign)[-self._size :]
            rows = rows[first_half * len(rows) // 2 : last_half * len(rows) // 2]
            summary.add(self._kept[rows])
        return summary
