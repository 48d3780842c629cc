"""Numbered buckets of one summary, stored one by one and merged without repeating work."""

from collections.abc import Callable
from itertools import accumulate, groupby
from typing import Generic

from evald.join.changes import Ints, Paired
from evald.state import codec
from evald.state.keyspace import Keyspace
from evald.summaries.windows.window import S, split_by

# Merges of aligned blocks are remembered, so a change to one bucket costs 16 merges, not 60.
_BLOCK = 8
_REMEMBERED = 20


class Buckets(Generic[S]):
    def __init__(self, empty: Callable[[], S], keyspace: Keyspace) -> None:
        self._empty = empty
        self._keyspace = keyspace
        self._counts: dict[int, int] = {}  # of every bucket
        self._held: dict[int, S] = {}  # all of them, until a `rest`
        self._packed: dict[int, bytes] = {}  # those that rest, and are not in the store as they are
        self._merges: dict[tuple[int, ...], S] = {}  # the least recently used first
        self._unsaved: set[int] = set()
        self._uncompacted: set[int] = set()
        self.revision = 0
        for number, columns in keyspace.committed().items():
            self._held[int(number)] = summary = empty()
            summary.restore(columns)
            self._counts[int(number)] = summary.count

    def numbers(self) -> list[int]:
        return sorted(self._counts)

    def apply(self, numbers: Ints, rows: Paired) -> None:
        has_take_backs = rows.sign.min(initial=1) < 0
        for number, part in split_by(numbers, rows):
            bucket = self._bucket(number) if number in self._counts else self._open()
            if has_take_backs and (taken_back := part.sign < 0).any():
                if not taken_back.all():  # first, since a batch may take back what it adds
                    bucket.add(part.where(~taken_back))
                bucket.take_back(part.where(taken_back))
            else:
                bucket.add(part)
            self._set(number, bucket)

    def put(self, number: int, summary: S) -> None:
        self._set(
            number, summary.merge(self._bucket(number)) if number in self._counts else summary
        )

    def pop(self, number: int) -> S:
        bucket = self._bucket(number)
        self.drop(number)
        return bucket

    def drop(self, number: int) -> None:
        self._note_change(number)
        del self._counts[number]
        self._held.pop(number, None)
        self._packed.pop(number, None)

    def merged(self, numbers: list[int]) -> S:
        """Of these buckets, in order. The result is for reading only."""
        if len(numbers) <= 1:
            return self._bucket(numbers[0]) if numbers else self._empty()
        # The last is the one that keeps changing.
        return self._remembered(numbers, [numbers[:-1], numbers[-1:]])

    def halves(self, numbers: list[int]) -> tuple[S, S]:
        counts = [0, *accumulate(self._counts[number] for number in numbers)]
        cut = min(range(len(counts)), key=lambda cut: abs(2 * counts[cut] - counts[-1]))
        return self.merged(numbers[:cut]), self.merged(numbers[cut:])

    def save(self) -> None:
        for number in self._unsaved:
            if number in self._held:
                self._keyspace.put(str(number), self._held[number].to_columns())
            elif number in self._packed:
                self._keyspace.put(str(number), codec.unpack(self._packed.pop(number)))
            else:
                self._keyspace.delete(str(number))
        self._unsaved.clear()

    def rest(self, keeps_blocks: bool = False) -> None:
        """Frees all but the total. The buckets are read back when they are next needed."""
        if not self._held:
            return
        for number in self._unsaved & self._held.keys():
            self._packed[number] = codec.pack(self._held[number].to_columns())
        self._held = {}
        total = max(self._merges, key=len, default=None)
        self._merges = {
            key: merge
            for key, merge in self._merges.items()
            if key == total or (keeps_blocks and key[0] // _BLOCK == key[-1] // _BLOCK)
        }

    def _bucket(self, number: int) -> S:
        if number not in self._held:
            packed = self._packed.pop(number, None)
            self._held[number] = summary = self._empty()
            summary.restore(codec.unpack(packed) if packed else self._keyspace.get(str(number)))
        return self._held[number]

    def _remembered(self, numbers: list[int], parts: list[list[int]] | None = None) -> S:
        if len(numbers) == 1:
            return self._bucket(numbers[0])
        merge = self._merges.pop(tuple(numbers), None)
        if merge is None:
            first, *others = map(self._remembered, parts or _blocks(numbers))
            merge = first.merge(*others)
        self._merges[tuple(numbers)] = merge
        if len(self._merges) > _REMEMBERED:
            del self._merges[next(iter(self._merges))]
        return merge

    def _open(self) -> S:
        for number in self._uncompacted & self._held.keys():
            self._held[number].compact()
        self._uncompacted.clear()
        return self._empty()

    def _set(self, number: int, summary: S) -> None:
        self._note_change(number)
        self._held[number], self._counts[number] = summary, summary.count
        self._uncompacted.add(number)
        if not self._counts[number]:
            del self._held[number], self._counts[number]

    def _note_change(self, number: int) -> None:
        self.revision += 1
        self._unsaved.add(number)
        self._merges = {key: merge for key, merge in self._merges.items() if number not in key}


def _blocks(numbers: list[int]) -> list[list[int]]:
    blocks = [list(block) for _, block in groupby(numbers, lambda number: number // _BLOCK)]
    return blocks if len(blocks) > 1 else [[number] for number in numbers]
