"""Defines what evald needs from a key-value store, and gives an implementation in memory."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol, runtime_checkable

FORMAT = 3  # The version of all that is stored. migration.py upgrades older state.

# Writes in order of key, in parts. Each part is a list of keys and a list of their values.
SortedWrites = Iterable[tuple[list[bytes], list[bytes | None]]]
KeyRange = tuple[bytes, bytes]  # The first key, and the first one after the range.


def prefix_range(prefix: bytes) -> KeyRange:
    """Returns the range of the keys that have this prefix, which must end in a character."""
    return prefix, prefix[:-1] + bytes([prefix[-1] + 1])


class Store(Protocol):
    """Maps bytes to bytes. In every kind of write, a value of None deletes its key."""

    def find(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        """Returns those of the keys that exist, with their values."""

    def find_each(self, keys: list[bytes]) -> list[bytes | None]:
        """Returns the value of each key, or None. It is quickest if the keys are in order."""

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yields every key with this prefix, with its value, in order of key."""

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """Applies all the changes or none. They are durable when this returns."""

    def load(self, run: SortedWrites, count: int) -> None:
        """Writes `count` keys in bulk. They are durable only once the next `write` is."""

    def erase(self, prefix: bytes) -> None:
        """Deletes every key with this prefix, and leaves none of their values in the files."""

    def purge(self, ranges: Iterable[KeyRange]) -> None:
        """Removes the replaced and deleted values of these keys from the files."""

    def size_bytes(self) -> int:
        """Returns the size of the store on disk."""

    def answer_backups(self) -> None:
        """Gives what has been written so far to any `evald backup` that is waiting."""


@runtime_checkable
class UnreplicatedStore(Store, Protocol):
    """A store whose writes go nowhere else, so it needs no log of the keys that it gets in bulk."""

    def write_and_load(self, changes: Mapping[bytes, bytes | None], run: SortedWrites) -> None:
        """Does a `write` and a `load` of other keys, both or neither. Both are then durable."""


class MemoryStore:
    """A store for replays and the demo, which is lost when the process ends."""

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}

    def find(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        return {key: self._values[key] for key in keys if key in self._values}

    def find_each(self, keys: list[bytes]) -> list[bytes | None]:
        return list(map(self._values.get, keys))

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        return iter(sorted(item for item in self._values.items() if item[0].startswith(prefix)))

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        self.load([(list(changes), list(changes.values()))], len(changes))

    def load(self, run: SortedWrites, count: int) -> None:
        for keys, values in run:
            for key, value in zip(keys, values, strict=True):
                if value is None:
                    self._values.pop(key, None)
                else:
                    self._values[key] = value

    def write_and_load(self, changes: Mapping[bytes, bytes | None], run: SortedWrites) -> None:
        self.write(changes)
        self.load(run, count=0)

    def erase(self, prefix: bytes) -> None:
        self.write({key: None for key, _ in self.scan(prefix)})

    def purge(self, ranges: Iterable[KeyRange]) -> None:
        pass

    def size_bytes(self) -> int:
        return 0

    def answer_backups(self) -> None:
        pass
