"""A hash table from 128-bit digests to slots 0, 1, 2 and so on, probed a whole batch at a time.

A dict takes four times as long for each digest, and four times the memory.

>>> slots = DigestIndex()
>>> a, b, a_again = slots.of(np.array([b"a" * 16, b"b" * 16, b"a" * 16], "V16"))
>>> len(slots), bool(a == a_again), slots.digests[b].tobytes()
(2, True, b'bbbbbbbbbbbbbbbb')
"""

import secrets

import numpy as np
from numpy.typing import NDArray

Digests = NDArray[np.void]
Places = NDArray[np.intp]

_FREE = -1
# Random, so that no choice of ids crowds one stretch of the table.
_MULTIPLIERS = [np.uint64(secrets.randbits(64) | 1) for _ in "lh"]


class DigestIndex:
    def __init__(self, capacity: int = 0) -> None:
        """That is 0 or a power of two. It grows as needed."""
        self._count = 0
        self._digests = np.empty(capacity, "V16")
        self._cells = np.full(2 * capacity, _FREE, np.int32)  # probing is linear

    def __len__(self) -> int:
        return self._count

    @property
    def capacity(self) -> int:
        return len(self._digests)

    @property
    def digests(self) -> Digests:
        """By slot."""
        return self._digests[: self._count]

    def of(self, digests: Digests) -> Places:
        """Those that are new get the next slots, in no set order."""
        if self._count + len(digests) > self.capacity:
            self._grow(self._count + len(digests))
        slots = np.empty(len(digests), np.intp)
        seeking, cells = np.arange(len(digests)), self._first_cells(digests)
        while len(seeking):
            found = self._cells.take(cells)
            if len(free := np.flatnonzero(found == _FREE)):
                self._claim(cells.take(free), digests.take(free))
                found = self._cells.take(cells)
            slots[seeking] = found
            differs = self._digests.take(found).view("<u8") != digests.view("<u8")
            others = np.flatnonzero(differs.view(np.uint16))
            seeking, digests = seeking.take(others), digests.take(others)
            cells = (cells.take(others) + 1) & (len(self._cells) - 1)
        return slots

    def _claim(self, cells: Places, digests: Digests) -> None:
        """Of several that want one cell, one gets it."""
        claims = np.arange(len(cells), dtype=np.int32)
        self._cells[cells] = claims
        winners = np.flatnonzero(self._cells.take(cells) == claims)
        first, self._count = self._count, self._count + len(winners)
        self._cells[cells.take(winners)] = claims[: len(winners)] + first
        self._digests[first : self._count] = digests.take(winners)

    def _grow(self, count: int) -> None:
        held = self.digests
        self._digests = np.empty(1 << count.bit_length(), "V16")
        self._digests[: len(held)] = held
        self._cells = np.full(2 * self.capacity, _FREE, np.int32)
        slots, cells = np.arange(len(held), dtype=np.int32), self._first_cells(held)
        while len(slots):
            is_free = self._cells.take(cells) == _FREE
            self._cells[cells[is_free]] = slots[is_free]
            others = np.flatnonzero(self._cells.take(cells) != slots)
            slots, cells = slots.take(others), (cells.take(others) + 1) & (len(self._cells) - 1)

    def _first_cells(self, digests: Digests) -> Places:
        halves = digests.view("<u8")
        mixed = halves[::2] * _MULTIPLIERS[0] + halves[1::2] * _MULTIPLIERS[1]
        cells: Places = (mixed >> np.uint64(65 - len(self._cells).bit_length())).view(np.intp)
        return cells
