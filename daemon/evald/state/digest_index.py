"""Numbers 128-bit digests 0, 1, 2 and so on, by a hash table that takes a whole batch at a time.

The table uses open addressing with linear probing, and is never more than half full. A Python dict
takes four times as long for each digest, and four times the memory.

>>> index = DigestIndex()
>>> a, b, a_again = index.slots(np.array([b"a" * 16, b"b" * 16, b"a" * 16], "V16"))
>>> len(index), bool(a == a_again), index.digests[b].tobytes()
(2, True, b'bbbbbbbbbbbbbbbb')
"""

import secrets

import numpy as np
from numpy.typing import NDArray

Digests = NDArray[np.void]
Indexes = NDArray[np.intp]

_FREE = -1
_FILTER_BYTES_PER_DIGEST = 2
# The hash is multiply-shift. Random multipliers keep any choice of ids from crowding the table.
_LOW_MULTIPLIER, _HIGH_MULTIPLIER = (np.uint64(secrets.randbits(64) | 1) for _ in range(2))


class DigestIndex:
    """A digest's number is its *slot*. The hash table consists of *cells*, which hold slots."""

    def __init__(self, capacity: int = 0) -> None:
        """`capacity` must be 0 or a power of two. The index grows as needed."""
        self._count = 0
        self._digests = np.empty(capacity, "V16")
        self._cells = np.full(2 * capacity, _FREE, np.int32)

    def __len__(self) -> int:
        return self._count

    @property
    def capacity(self) -> int:
        return len(self._digests)

    @property
    def digests(self) -> Digests:
        """The digest in each slot."""
        return self._digests[: self._count]

    def slots(self, digests: Digests) -> Indexes:
        """Returns the slot of each digest. New digests get the next free slots, in any order."""
        if self._count + len(digests) > self.capacity:
            self._grow(self._count + len(digests))
        slots = np.empty(len(digests), np.intp)
        unresolved, cells = np.arange(len(digests)), self._first_cells(digests)
        while len(unresolved):  # Each round probes one cell for every unresolved digest.
            found = self._cells.take(cells)
            if len(at_free_cell := np.flatnonzero(found == _FREE)):
                self._claim(cells.take(at_free_cell), digests.take(at_free_cell))
                found = self._cells.take(cells)
            slots[unresolved] = found
            # Each digest is compared as two halves. Viewing the two flags as one number ORs them.
            halves_differ = self._digests.take(found).view("<u8") != digests.view("<u8")
            collided = np.flatnonzero(halves_differ.view(np.uint16))
            unresolved, digests = unresolved.take(collided), digests.take(collided)
            cells = self._next_cells(cells.take(collided))
        return slots

    def _claim(self, cells: Indexes, digests: Digests) -> None:
        """Gives free cells and new slots to digests. Where several want one cell, one gets it."""
        claims = np.arange(len(cells), dtype=np.int32)
        # Every digest writes its own number into its cell. Whichever number stays there has won.
        self._cells[cells] = claims
        winners = np.flatnonzero(self._cells.take(cells) == claims)
        first_slot = self._count
        self._count += len(winners)
        self._cells[cells.take(winners)] = claims[: len(winners)] + first_slot
        self._digests[first_slot : self._count] = digests.take(winners)

    def _grow(self, count: int) -> None:
        """Makes room for this many digests, and rebuilds the table. No slot changes."""
        existing = self.digests
        self._digests = np.empty(1 << count.bit_length(), "V16")
        self._digests[: len(existing)] = existing
        self._cells = np.full(2 * self.capacity, _FREE, np.int32)
        slots, cells = np.arange(len(existing), dtype=np.int32), self._first_cells(existing)
        while len(slots):
            is_free = self._cells.take(cells) == _FREE
            self._cells[cells[is_free]] = slots[is_free]
            collided = np.flatnonzero(self._cells.take(cells) != slots)
            slots, cells = slots.take(collided), self._next_cells(cells.take(collided))

    def _first_cells(self, digests: Digests) -> Indexes:
        """Returns the cell at which each digest's probing starts: the top bits of its hash."""
        halves = digests.view("<u8")
        mixed = halves[::2] * _LOW_MULTIPLIER + halves[1::2] * _HIGH_MULTIPLIER
        cell_bits = len(self._cells).bit_length() - 1
        cells: Indexes = (mixed >> np.uint64(64 - cell_bits)).view(np.intp)
        return cells

    def _next_cells(self, cells: Indexes) -> Indexes:
        return (cells + 1) & (len(self._cells) - 1)


class DigestFilter:
    """Is a Bloom filter of digests: it may wrongly say that it has one, but never that it lacks it.

    A digest sets two bits. With 16 bits for each, 1.4% of absent digests seem to be present.

    >>> added, other = np.array([b"a" * 16], "V16"), np.array([b"b" * 16], "V16")
    >>> (known := DigestFilter(capacity=1000)).add(added)
    >>> known.may_have(added).tolist(), known.may_have(other).tolist()
    ([True], [False])
    """

    def __init__(self, capacity: int) -> None:
        self._bytes = np.zeros(_FILTER_BYTES_PER_DIGEST * capacity + 1, np.uint8)

    def add(self, digests: Digests) -> None:
        np.bitwise_or.at(self._bytes, *self._bits(digests))

    def may_have(self, digests: Digests) -> NDArray[np.bool_]:
        indexes, masks = self._bits(digests)
        is_set = self._bytes.take(indexes) & masks != 0
        return np.asarray(is_set[::2] & is_set[1::2])

    def _bits(self, digests: Digests) -> tuple[Indexes, NDArray[np.uint8]]:
        """Returns the byte and the bit that each half of each digest chooses."""
        halves = np.ascontiguousarray(digests).view("<u8")
        indexes = (halves >> np.uint64(3)) % np.uint64(len(self._bytes))
        return indexes.view(np.intp), (1 << (halves & 7)).astype(np.uint8)
