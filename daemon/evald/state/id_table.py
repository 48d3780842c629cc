"""Maps each id to the bytes that the join holds for it. Recent ids are in memory, others on disk.

Writing a key for each id in every checkpoint would cost more than the join's other work. So a
checkpoint appends the changed ids to a *log*, as a few large values. Once the log is long, or the
tables of one store take too much memory, a table *spills*: it gives the store all its ids as one
sorted run, and starts again with an empty memory.

A table spills only when it has no unsaved changes, so the log has everything that the run has. The
next checkpoint deletes the log. After a crash in between, the log is read again, which is harmless.
In a backlog, one checkpoint can have enough changes to fill the memory. Unless a cluster needs the
log, the run is then written as part of that checkpoint, and those changes are never logged.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import compress
from typing import Any

import lz4.block
import numpy as np
from numpy.typing import NDArray

from evald.model import codec
from evald.process import available_cores
from evald.state.digest_index import DigestFilter, DigestIndex, Digests, Indexes
from evald.state.keyspace import Keyspace
from evald.state.store import SortedWrites

MAX_LOG_ENTRIES = 100  # A longer log makes the table spill. This bounds the time of a start.
_IDS_PER_LOG_ENTRY = 16_384
_KEYS_PER_CHUNK = 2048  # So few keys stay in the processor's cache.
_KEYS_PER_READ = 16_384  # After each read, a thread may wait 5 ms for the GIL.
_MAX_READING_THREADS = 4
_DEFAULT_WIDTH = 192
_SLOT_OVERHEAD_BYTES = 32  # About what an id's digest, hash cells, size and flags take.
_LONG_VALUE_OVERHEAD_BYTES = 130  # This is for its object, and its entry in the dictionary.

Bytes = NDArray[np.uint8]
# The ids of a log entry that have values of one size: that size, the ids, and the values in LZ4.
_LogGroup = tuple[int, bytes, bytes]
_Reads = Iterable[tuple[Indexes, list[bytes | None]]]  # Chunks of slots, with their stored values.
_Mapper = Callable[..., Iterable[list[bytes | None]]]  # This is `map`, or that of a thread pool.


class IdTable:
    """Callers get a *slot* for each id from `slots`, and then read and write by slot.

    An id that is absent has a value of size 0, and writing such a value deletes the id.
    """

    def __init__(
        self, keyspace: Keyspace, width: int = _DEFAULT_WIDTH, expected_ids: int | None = None
    ) -> None:
        """Values of up to `width` bytes are kept in one array, and longer ones in a dictionary.

        Only a table whose store starts empty, as in a replay, may be given `expected_ids`. It then
        remembers what it has spilled, and does not ask the store for other ids.
        """
        self._spilled = None if expected_ids is None else DigestFilter(expected_ids)
        # The log's keys must not sort next to the ids' keys. Otherwise each false positive of a
        # Bloom filter would make a lookup read one of the log's large values.
        self._stored_ids = keyspace.under("ids")
        self._log = keyspace.under("changed")
        self._width = width
        self._reset_memory()
        if expected_ids and expected_ids * width <= self._log.staged.cache_bytes:
            # Growing step by step would copy the values, and fault twice as many pages in.
            self._reset_memory(np.zeros((1 << expected_ids.bit_length(), width), np.uint8))
        for number, groups in self._log.each_committed():
            self._replay(groups)
            self._log_length = int(number) + 1
        # This lets `Keyspace.commit` make the table spill.
        self._log.staged.caches[self._log.prefix] = self

    def __len__(self) -> int:
        """Returns the number of ids in memory."""
        return len(self._index)

    def slots(self, digests: Digests) -> Indexes:
        """Loads the ids into memory and returns their slots, which hold until the next commit."""
        slots, reads = self._start_reads(digests, map)
        self._finish_reads(reads)
        return slots

    @contextmanager
    def prefetching(self, digests: Digests) -> Iterator[None]:
        """Loads the ids on other threads while the block runs. It must not use this table.

        RocksDB releases the GIL while it reads, so the block can do other work meanwhile.
        """
        with ThreadPoolExecutor(min(max(available_cores() - 1, 1), _MAX_READING_THREADS)) as pool:
            _, reads = self._start_reads(digests, pool.map)
            yield
            self._finish_reads(reads)

    def sizes(self, slots: Indexes) -> NDArray[np.int64]:
        return self._sizes.take(slots).astype(np.int64)

    def read(self, slots: Indexes) -> Bytes:
        """Returns a copy of `width` bytes for each slot.

        Bytes past a value's size are garbage, and so is the whole row of a value that is longer.
        """
        return self._values.take(slots, axis=0)

    def read_whole(self, slots: Indexes) -> Bytes:
        """Returns a copy of the values in these slots, which must all have the same size."""
        if (size := self._sizes.item(slots[0])) <= self._width:
            return np.ascontiguousarray(self._values.take(slots, axis=0)[:, :size])
        joined = bytearray().join(map(self._long_values.__getitem__, slots.tolist()))
        return np.frombuffer(joined, np.uint8).reshape(-1, size)

    def write(self, slots: Indexes, values: Bytes) -> None:
        """Sets each slot to one row of `values`."""
        count, size = values.shape
        if not count:
            return
        if size > self._width:
            self._long_values.update(zip(slots.tolist(), _as_items(values).tolist(), strict=True))
        elif size:
            _as_items(self._values[:, :size])[slots] = _as_items(values)
        self._sizes[slots] = size
        self._is_unsaved[slots] = self._is_dirty = True

    def __getitem__(self, slot: int) -> bytes:
        size, start = self._sizes.item(slot), slot * self._width
        if size > self._width:
            return self._long_values[slot]
        return bytes(self._flat_values[start : start + size])

    def __setitem__(self, slot: int, value: bytes) -> None:
        size, start = len(value), slot * self._width
        if size > self._width:
            self._long_values[slot] = value
        else:
            self._flat_values[start : start + size] = value
        self._sizes[slot] = size
        self._is_unsaved[slot] = self._is_dirty = True

    def save(self) -> None:
        """Stages the ids that have changed since the last save, as log entries or as a spill."""
        if not self._is_dirty:
            return
        skips_log = self._log.try_spill_with_commit(self)
        self.size_bytes += self.unsaved_bytes
        slots = np.flatnonzero(self._is_unsaved[: len(self._index)])
        self._is_unsaved[slots] = self._is_dirty = False
        self._is_saved[slots] = True
        if skips_log:
            return
        for chunk in _chunks(slots, _IDS_PER_LOG_ENTRY):
            groups: list[_LogGroup] = []
            for size, places, values in self._group_by_size(chunk):
                digests = self._index.digests.take(chunk[places]).tobytes()
                groups.append((size, digests, lz4.block.compress(values.reshape(-1))))
            self._log.put(_log_key(self._log_length), groups)
            self._log_length += 1

    def take_in(self, log_entry: bytes) -> None:
        """Applies and stages an entry from another table's log, as a cluster's restore does.

        This table must have no unsaved changes.
        """
        self._replay(codec.unpack(log_entry))
        self._log.staged[self._log.prefix + _log_key(self._log_length).encode()] = log_entry
        self._log_length += 1

    @property
    def unsaved_bytes(self) -> int:
        if not self._is_dirty:
            return 0
        sizes = self._sizes[: len(self._index)][self._is_unsaved[: len(self._index)]]
        return self._memory_bytes(sizes)

    @property
    def wants_to_spill(self) -> bool:
        return self._log_length >= MAX_LOG_ENTRIES

    def spill(self) -> None:
        """Writes the saved ids to the store and empties the memory, unless any is unsaved."""
        if not self._is_dirty:
            with self.spilling() as run:
                self._stored_ids.store.load(run, len(self))

    @contextmanager
    def spilling(self) -> Iterator[SortedWrites]:
        """Provides the saved ids for the block to write, and stages the deletion of the log."""
        assert not self._is_dirty
        count = len(self._index)
        # An id that came and went without ever reaching the store needs no deletion there.
        needs_write = (self._sizes[:count] > 0) | self._may_be_stored[:count]
        slots = np.flatnonzero(needs_write & self._is_saved[:count])
        slots = slots[_key_order(self._index.digests.take(slots))]
        if self._spilled:
            self._spilled.add(self._index.digests.take(slots))
        for number in range(self._log_length):
            self._log.delete(_log_key(number))
        yield map(self._keys_and_values, _chunks(slots, _KEYS_PER_CHUNK))
        # A busy table keeps its array, since it would only have to fault as many pages in again.
        is_busy = self.size_bytes > self._log.staged.cache_bytes // 2
        self._reset_memory(self._values if is_busy else None)

    def _reset_memory(self, reusable_values: Bytes | None = None) -> None:
        no_values = np.zeros((0, self._width), np.uint8)
        self._values = no_values if reusable_values is None else reusable_values
        self._flat_values = self._values.reshape(-1).data  # A quick way to one value's bytes.
        capacity = len(self._values)
        self._index = DigestIndex(capacity)
        self._long_values: dict[int, bytes] = {}
        self._sizes = np.zeros(capacity, np.int32)
        self._is_unsaved = np.zeros(capacity, bool)  # It has changed since the last save.
        self._is_saved = np.zeros(capacity, bool)  # A change was saved since the last spill.
        self._may_be_stored = np.zeros(capacity, bool)  # The store may have a value for its id.
        self._is_dirty = False  # Some slot is unsaved.
        self._log_length = 0
        self.size_bytes = 0  # This counts all that was saved, so it is an upper bound.

    def _replay(self, groups: list[_LogGroup]) -> None:
        """Applies one log entry to the memory. An earlier spill may have stored its ids too."""
        for size, digests, compressed in groups:
            slots = self._allocate_slots(np.frombuffer(digests, "V16"))
            values = np.frombuffer(lz4.block.decompress(compressed), np.uint8)
            self.write(slots, values.reshape(len(slots), size))
            self._is_saved[slots] = self._may_be_stored[slots] = True
            self._is_unsaved[slots] = self._is_dirty = False
            self.size_bytes += self._memory_bytes(self._sizes.take(slots))

    def _memory_bytes(self, sizes: NDArray[np.int32]) -> int:
        """Returns the memory of values of these sizes. A long one also leaves a row unused."""
        long_sizes = sizes[sizes > self._width]
        in_dictionary = int(long_sizes.sum()) + len(long_sizes) * _LONG_VALUE_OVERHEAD_BYTES
        return len(sizes) * (self._width + _SLOT_OVERHEAD_BYTES) + in_dictionary

    def _allocate_slots(self, digests: Digests) -> Indexes:
        """Returns the slots of the ids, and grows the arrays to match. It reads nothing."""
        count_before = len(self._index)
        slots = self._index.slots(digests)
        if (capacity := self._index.capacity) > len(self._sizes):
            for name in ("_values", "_sizes", "_is_unsaved", "_is_saved", "_may_be_stored"):
                setattr(self, name, _lengthen(getattr(self, name)[:count_before], capacity))
            self._flat_values = self._values.reshape(-1).data
        return slots

    def _start_reads(self, digests: Digests, mapper: _Mapper) -> tuple[Indexes, _Reads]:
        """Returns the ids' slots, and what the store has for those that are new to the memory."""
        count_before = len(self._index)
        slots = self._allocate_slots(digests)
        if len(self._index) == count_before:
            return slots, ()
        new_slots = np.arange(count_before, len(self._index))
        if self._spilled:
            new_slots = new_slots[self._spilled.may_have(self._index.digests[count_before:])]
        new_slots = new_slots[_key_order(self._index.digests.take(new_slots))]
        chunks = list(_chunks(new_slots, _KEYS_PER_READ))
        found = mapper(self._stored_ids.store.find_each, map(self._keys, chunks))
        return slots, zip(chunks, found, strict=True)

    def _finish_reads(self, reads: _Reads) -> None:
        """Fills new slots with the values that the store has for their ids."""
        for chunk, found in reads:
            if not any(found):
                continue
            chunk = chunk[np.fromiter(map(bool, found), bool, len(found))]
            values: list[bytes] = list(filter(None, found))
            sizes = np.fromiter(map(len, values), np.int32, len(values))
            padded = np.array(values, f"S{self._width}")
            _as_items(self._values)[chunk] = padded.view(f"V{self._width}")
            self._sizes[chunk] = sizes
            self._may_be_stored[chunk] = True
            is_long = sizes > self._width
            long_slots = chunk[is_long].tolist()
            self._long_values.update(zip(long_slots, compress(values, is_long), strict=True))

    def _keys(self, slots: Indexes) -> list[bytes]:
        """Returns the store's key for each slot, which is a prefix and the id's digest."""
        prefix = self._stored_ids.prefix
        keys = np.empty(len(slots), [("prefix", f"S{len(prefix)}"), ("id", "V16")])
        keys["prefix"], keys["id"] = prefix, self._index.digests.take(slots)
        listed: list[bytes] = keys.view(f"V{keys.itemsize}").tolist()
        return listed

    def _keys_and_values(self, slots: Indexes) -> tuple[list[bytes], list[bytes | None]]:
        """Returns the store's writes for these slots. An empty value becomes a deletion."""
        values = np.empty(len(slots), object)
        for size, places, rows in self._group_by_size(slots):
            if size:
                values[places] = _as_items(rows).astype(object)
        return self._keys(slots), values.tolist()

    def _group_by_size(self, slots: Indexes) -> Iterator[tuple[int, Indexes, Bytes]]:
        """Yields each size of value, the indexes of the slots that have it, and their values."""
        sizes = self._sizes.take(slots)
        order = np.argsort(sizes, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
            yield int(sizes[places[0]]), places, self.read_whole(slots[places])


def _log_key(number: int) -> str:
    return f"{number:08d}"


def _key_order(digests: Digests) -> Indexes:
    """Returns the indexes that sort digests as the store sorts keys."""
    halves = digests.view(">u8").astype(np.uint64)
    first_halves, second_halves = halves[::2], halves[1::2]
    order = np.argsort(first_halves)
    in_order = first_halves.take(order)
    has_ties = (in_order[1:] == in_order[:-1]).any()  # This is very rare.
    return np.lexsort((second_halves, first_halves)) if has_ties else order


def _chunks(slots: Indexes, length: int) -> Iterator[Indexes]:
    return (slots[start : start + length] for start in range(0, len(slots), length))


def _as_items(rows: Bytes) -> NDArray[np.void]:
    """Views each row of bytes as a single item, which NumPy copies in one go."""
    return rows.view(f"V{rows.shape[1]}")[:, 0]


def _lengthen(column: NDArray[Any], length: int) -> NDArray[Any]:
    longer = np.zeros((length, *column.shape[1:]), column.dtype)  # Untouched pages take no memory.
    longer[: len(column)] = column
    return longer
