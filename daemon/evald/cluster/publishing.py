"""Passes a monitor's snapshots to every node, through the state of the task that aggregates.

A snapshot can have 50,000 series, and few of them change in a second. So it is stored whole only
now and then, as a *base*. Each later one is a *patch*: the snapshot compressed by Zstandard, with
the one before it as the dictionary. A patch costs about ten bytes for each value that has changed.
"""

import zstandard

from evald.cluster import wire
from evald.model import codec
from evald.model.snapshot import MonitorSnapshot
from evald.state.keyspace import Keyspace, numbered_key

_BASE_KEY = "snapshot"
_PATCHES = "snapshot_patches"
# A node that starts must apply every patch, at about a millisecond for each megabyte of snapshot.
_MAX_PATCHES = 1000
_MAX_PATCH_BYTES = 16 * 2**20
_COMPRESSION_LEVEL = 9  # Lower levels often lose their place in the dictionary after a change.


class SnapshotWriter:
    """Stages each snapshot for the task's next checkpoint. Its first is always a base."""

    def __init__(self, root: Keyspace) -> None:
        self._root = root
        self._patches = root.under(_PATCHES)
        self._previous: bytes | None = None
        self._patch_count = self._patch_bytes = 0

    def stage(self, snapshot: MonitorSnapshot) -> None:
        """Must be followed by a checkpoint before it is called again."""
        data = wire.encode_snapshot(snapshot)
        packed = codec.pack(data)
        has_room = self._patch_count < _MAX_PATCHES and self._patch_bytes < _MAX_PATCH_BYTES
        if self._previous is not None and has_room:
            patch = _compressor(self._previous, len(packed)).compress(packed)
            self._patches.put(numbered_key(self._patch_count), patch)
            self._patch_count += 1
            self._patch_bytes += len(patch)
        else:
            self._root.put(_BASE_KEY, data)
            self._patches.clear()
            self._patch_count = self._patch_bytes = 0
        self._previous = packed


class SnapshotReader:
    """Reads the latest snapshot from a replica, and applies only the patches that are new."""

    def __init__(self, monitor: str) -> None:
        self._monitor = monitor
        self._applied: list[bytes] = []  # This is a base, followed by its patches.
        self._packed = b""

    def read(self, root: Keyspace) -> MonitorSnapshot | None:
        base_key = root.prefix + _BASE_KEY.encode()
        if (base := root.store.find([base_key]).get(base_key)) is None:
            return None
        chain = [base, *root.under(_PATCHES).committed().values()]
        if not self._applied or chain[: len(self._applied)] != self._applied:
            self._applied, self._packed = [base], base
        for patch in chain[len(self._applied) :]:
            self._packed = zstandard.ZstdDecompressor(_dictionary(self._packed)).decompress(patch)
        self._applied = chain
        return wire.decode_snapshot(self._monitor, codec.unpack(self._packed))


def _dictionary(content: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(content, zstandard.DICT_TYPE_RAWCONTENT)


def _compressor(previous: bytes, size: int) -> zstandard.ZstdCompressor:
    """Returns a compressor whose window and tables are large enough to reach all of `previous`."""
    bits = max((len(previous) + size).bit_length(), zstandard.WINDOWLOG_MIN)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        _COMPRESSION_LEVEL, window_log=bits, hash_log=bits - 1, write_checksum=True
    )
    return zstandard.ZstdCompressor(dict_data=_dictionary(previous), compression_params=parameters)
