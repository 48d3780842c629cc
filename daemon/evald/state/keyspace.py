"""Gives each part of evald its own range of keys, and makes all their writes durable together.

Keyspaces form a tree, such as `monitor/fraud/join/`. All that descend from one root share one set
of staged writes, and `commit` sends those to the store as one atomic batch. That is a checkpoint.

>>> from evald.state.store import MemoryStore
>>> root = Keyspace(store := MemoryStore())
>>> root.under("a").put("x", 1)
>>> Keyspace(store).under("a").get("x") is None
True
>>> root.commit()
>>> Keyspace(store).under("a").get("x")
1
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any, Protocol

from evald.model import codec
from evald.state.store import KeyRange, SortedWrites, Store, UnreplicatedStore

CACHE_BYTES = 128 * 2**20


def numbered_key(number: int) -> str:
    """Returns the stored name of a numbered item. These names sort in the order of their numbers.

    >>> numbered_key(255)
    '00000000000000ff'
    """
    return f"{number:016x}"


class Cache(Protocol):
    """Holds values in memory that are durable only in a log, until it spills them to the store.

    The join's `IdTable` is one. To *spill* is to write the values to the store and free the memory.
    """

    size_bytes: int

    @property
    def unsaved_bytes(self) -> int:
        """What the next save will add to `size_bytes`."""

    @property
    def wants_to_spill(self) -> bool: ...

    def spill(self) -> None: ...

    def spilling(self) -> AbstractContextManager[SortedWrites]:
        """Provides the values for the block to write, and then frees the memory."""


class StagedWrites(dict[bytes, bytes | None]):
    """The writes of the next checkpoint. A value of None deletes its key."""

    def __init__(self) -> None:
        # This totals the values given to `Keyspace.put`, and is never reset. A caller reads it
        # before and after saving its state, to learn how large that state is.
        self.bytes_put = 0
        self.cache_bytes = CACHE_BYTES  # The memory that all the caches may take together.
        # These are keyed by prefix, so that a monitor that is reopened replaces its old cache.
        self.caches: dict[bytes, Cache] = {}
        self.spilling_cache: Cache | None = None  # Its values are part of the checkpoint.
        # By the prefix of the keyspace that asked, the keys to purge after the next checkpoint.
        self.purges: dict[bytes, set[KeyRange]] = {}

    @property
    def are_caches_full(self) -> bool:
        """True if the caches take too much memory. They can free it only at a checkpoint."""
        sizes = (cache.size_bytes + cache.unsaved_bytes for cache in self.caches.values())
        return sum(sizes) > self.cache_bytes


class Keyspace:
    """The keys that start with one prefix. Values are any data that the codec can pack."""

    def __init__(
        self, store: Store, prefix: bytes = b"", staged: "StagedWrites | None" = None
    ) -> None:
        self.store = store
        self.prefix = prefix
        self.staged = StagedWrites() if staged is None else staged
        self._last_updates: dict[str, bytes] = {}

    def under(self, name: str) -> "Keyspace":
        """Returns a child keyspace, which is committed together with this one."""
        return Keyspace(self.store, self._key(name) + b"/", self.staged)

    def get(self, name: str, default: Any = None) -> Any:
        """Returns the staged value if there is one, and otherwise the committed one."""
        key = self._key(name)
        packed = self.staged[key] if key in self.staged else self.store.find([key]).get(key)
        return default if packed is None else codec.unpack(packed)

    def is_staged(self, name: str) -> bool:
        """Returns whether a write of this name is still waiting for its checkpoint."""
        return self._key(name) in self.staged

    def committed(self) -> dict[str, Any]:
        """Returns all that the last checkpoint left under this prefix, ignoring staged writes."""
        return dict(self.each_committed())

    def each_committed(self) -> Iterator[tuple[str, Any]]:
        """Yields the items of `committed` in order of name, without holding them all in memory."""
        for key, packed in self.store.scan(self.prefix):
            yield key[len(self.prefix) :].decode(), codec.unpack(packed)

    def put(self, name: str, value: Any) -> None:
        self.staged[self._key(name)] = packed = codec.pack(value)
        self.staged.bytes_put += len(packed)

    def update(self, name: str, value: Any) -> None:
        """Stages a small value only if it differs from this object's last update of that name.

        That keeps an idle monitor's checkpoints small. The name must not be written any other way.
        """
        if (packed := codec.pack(value)) != self._last_updates.get(name):
            self.staged[self._key(name)] = self._last_updates[name] = packed

    def delete(self, name: str) -> None:
        self.staged[self._key(name)] = None

    def clear(self) -> None:
        """Stages the deletion of every key that the last checkpoint left under this prefix."""
        self.staged.update(dict.fromkeys(key for key, _ in self.store.scan(self.prefix)))

    def erase(self) -> None:
        """Deletes every committed key under this prefix at once, and from the store's files too.

        Unlike `clear`, it is not part of a checkpoint, and it leaves staged writes as they are.
        It suits a range that is too large to delete key by key, and values that must not stay on
        the disk, such as the texts of ids once `show_ids` is turned off.
        """
        if any(self.store.scan(self.prefix)):
            self.store.erase(self.prefix)

    def purge_after_commit(self, ranges: Iterable[KeyRange]) -> None:
        """Has the next `commit` remove these keys' earlier values from the store's files."""
        self.staged.purges.setdefault(self.prefix, set()).update(ranges)

    def try_spill_with_commit(self, cache: Cache) -> bool:
        """Makes a cache spill in the next checkpoint, if it would have to spill just after it.

        The cache then need not log its changes. It must not change again before the `commit`.
        """
        staged = self.staged
        is_large = cache.size_bytes + cache.unsaved_bytes > staged.cache_bytes // 2
        may_spill = staged.spilling_cache is None and is_large and staged.are_caches_full
        if may_spill and isinstance(self.store, UnreplicatedStore):
            staged.spilling_cache = cache
        return staged.spilling_cache is cache

    def commit(self) -> None:
        """Writes everything that is staged, in any keyspace of this tree, as one checkpoint.

        A cache may spill only when all its changes are durable, so this is also the time for that.
        """
        spilling_cache, self.staged.spilling_cache = self.staged.spilling_cache, None
        if spilling_cache is None:
            self.store.write(self.staged)
        else:
            assert isinstance(self.store, UnreplicatedStore)
            with spilling_cache.spilling() as run:
                self.store.write_and_load(self.staged, run)
        self.staged.clear()
        caches = self.staged.caches.values()
        if sum(cache.size_bytes for cache in caches) > self.staged.cache_bytes:
            max(caches, key=attrgetter("size_bytes")).spill()
        for cache in caches:
            if cache.wants_to_spill:
                cache.spill()
        while self.staged.purges:
            self._purge(*self.staged.purges.popitem())

    def _purge(self, prefix: bytes, ranges: set[KeyRange]) -> None:
        # A cache's log has earlier values too. Spilling stages the deletion of that log.
        for cache_prefix, cache in self.staged.caches.items():
            if cache_prefix.startswith(prefix):
                cache.spill()
        self.store.write(self.staged)
        self.staged.clear()
        self.store.purge(sorted(ranges))

    def _key(self, name: str) -> bytes:
        return self.prefix + name.encode()
