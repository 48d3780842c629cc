"""Numbered lists of errors, each dearest first and of a bounded length.

Errors are taken one by one, so how the stream is cut into batches changes nothing. The rank is not
stored: a start ranks what is kept by the prices of the day.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable

from evald.state.keyspace import Keyspace
from evald.summaries.errors.ranking import KEY_BYTES, Ranking
from evald.summaries.pair_records import unpacked


class Shortlists:
    def __init__(
        self, length: int, ranking: Ranking, keyspace: Keyspace, ids: Keyspace | None
    ) -> None:
        self._length = length
        self._ranking = ranking
        self._keyspace = keyspace
        self._ids = ids
        self._unsaved: set[int] = set()
        self.lists: dict[int, list[bytes]] = {}  # for reading
        texts = ids.committed() if ids else {}
        for name, (dimensions, packed) in keyspace.committed().items():
            records = unpacked(packed, dimensions, ranking.dimensions)
            self.lists[int(name)] = sorted(ranking.entries(records, texts.get(name)))

    def apply(self, numbers: Iterable[int], entries: Iterable[bytes], signs: Iterable[int]) -> None:
        lists, length, changed = self.lists, self._length, self._unsaved.add
        for number, entry, sign in zip(numbers, entries, signs, strict=True):
            kept = lists.get(number)
            if sign < 0:
                self._take_back(number, entry[:KEY_BYTES])
            elif kept is None:
                lists[number] = [entry]
                changed(number)
            elif len(kept) < length or entry < kept[-1]:
                insort(kept, entry)
                del kept[length:]
                changed(number)

    def replace(self, number: int, entries: list[bytes]) -> None:
        if entries:
            self.lists[number] = entries
        else:
            del self.lists[number]
        self._unsaved.add(number)

    def drop_below(self, first: int) -> list[bytes]:
        """Returns what those lists held."""
        gone = [number for number in self.lists if number < first]
        self._unsaved.update(gone)
        return [entry for number in gone for entry in self.lists.pop(number)]

    def save(self) -> None:
        for number in self._unsaved:
            name = str(number)
            if kept := self.lists.get(number):
                packed = self._ranking.records(kept).tobytes()
                self._keyspace.put(name, [self._ranking.dimensions, packed])
                if self._ids:
                    self._ids.put(name, self._ranking.ids(kept))
            else:
                self._keyspace.delete(name)
                if self._ids:
                    self._ids.delete(name)
        self._unsaved.clear()

    def _take_back(self, number: int, key: bytes) -> None:
        kept = self.lists.get(number, [])
        place = bisect_left(kept, key)
        if place < len(kept) and kept[place].startswith(key):
            self.replace(number, kept[:place] + kept[place + 1 :])
