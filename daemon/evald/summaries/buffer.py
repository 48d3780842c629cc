"""Holds batches of changes back for a while, where that saves work.

This changes no count, because the rows are handed on in the order in which they happened.
"""

from collections import deque
from collections.abc import Iterator

from evald.model.changes import Changes, TracedPairRows

_FULL_ROWS = 20_000  # A larger batch would take more memory, and hardly less time for each row.
_MAX_DELAYED_BYTES = 48 * 2**20  # This holds five minutes of about 550 pairs a second.


class ChangeBuffer:
    """Gathers small batches of changes and their traced pairs, to be added up as one.

    Adding a batch has a high fixed cost: a few rows take almost as long as a few thousand.

    Traced pairs are pairs with their ids and origins, for the lists of the costliest errors.
    """

    def __init__(self) -> None:
        self._batches: list[Changes] = []
        self._traced: list[TracedPairRows] = []
        self._row_count = 0

    @property
    def is_full(self) -> bool:
        return self._row_count >= _FULL_ROWS

    def add(self, changes: Changes, traced: TracedPairRows | None = None) -> None:
        self._batches.append(changes)
        self._row_count += len(changes)
        if traced:
            self._traced.append(traced)

    def take_changes(self) -> Changes | None:
        """Removes the changes and returns them as one batch, or returns None if there are none."""
        batches, self._batches = self._batches, []
        self._row_count = 0
        return Changes.in_order(batches) if batches else None

    def take_traced(self) -> TracedPairRows | None:
        """Removes the traced pairs and returns them as one table, or None if there are none."""
        tables, self._traced = self._traced, []
        return TracedPairRows.in_order(tables) if tables else None


class DelayQueue:
    """Keeps large batches from the windows until they have left the shortest one.

    In a backlog, the watermark runs through many short windows between one snapshot and the next.
    Filling their many small buckets would take most of the windows' time, and nobody would see
    them. A window skips the rows that are older than it, so a delayed batch saves that work.
    """

    def __init__(self, memory_share: float) -> None:
        self._max_bytes = memory_share * _MAX_DELAYED_BYTES
        self._batches = deque[Changes]()
        self._size_bytes = 0

    def __len__(self) -> int:
        return len(self._batches)

    def add(self, changes: Changes) -> None:
        self._batches.append(changes)
        self._size_bytes += changes.size_bytes

    def take(self, before: int) -> Iterator[Changes]:
        """Yields the batches that end before this time, and then more until the rest fit."""
        while self._batches and (
            self._batches[0].watermark < before or self._size_bytes > self._max_bytes
        ):
            self._size_bytes -= self._batches[0].size_bytes
            yield self._batches.popleft()
