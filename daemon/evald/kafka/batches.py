"""The record batches in one partition's answer to a fetch.

Many are taken apart in one go, since a producer may send a batch for each record. They are unpacked
only when their turn comes, so what waits stays compressed.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatch
from numpy.typing import NDArray

from evald import limits
from evald.kafka.compression import Decompressor, TooLargeError
from evald.kafka.problems import UnreadableError
from evald.kafka.unpacking import HEAD, Bodies, Int64s, Unpacked, cut, unpack

_LENGTH = struct.Struct(">8xi")  # of all that follows it in the batch


class Run(NamedTuple):
    """Consecutive batches that one leader wrote, or a single one that cannot be read."""

    first_offset: int
    next_offset: int
    epoch: int
    unpacked: Unpacked | None  # without markers and aborted transactions; None if unreadable
    excess: str | None = None  # what it has too much of, if that and not damage is the cause


class Batches:
    def __init__(self, origin: str, answer: Any) -> None:
        self._origin = origin
        self._log = log = answer.records or b""
        bounds = _bounds(origin, log)
        self._starts, self._ends = bounds[:-1], bounds[1:]
        self._heads = heads = _heads(origin, log, self._starts, self._ends)
        self._is_committed = _is_committed(heads, answer.aborted_transactions or [])
        checked = cut(log, self._starts + DefaultRecordBatch.ATTRIBUTES_OFFSET, self._ends)
        self._is_intact = heads["crc"] == np.fromiter(map(crc32c, checked), np.uint32)
        self._next = 0

    def __len__(self) -> int:
        """How many are left."""
        return len(self._heads) - self._next

    def take(self, enough_records: int, enough_bytes: int) -> Run:
        """At least one batch. None is begun once there are enough records, or enough bytes."""
        first = self._next
        if not self._is_intact[first]:
            return self._advance(first + 1, None)
        stop = self._end_of_run(enough_records, enough_bytes)
        wanted = first + np.flatnonzero(self._is_committed[first:stop])
        bodies, failure = self._bodies(wanted, enough_bytes)
        unpacked, count, earlier_failure = unpack(self._origin, bodies)
        if count < len(wanted):
            stop = int(wanted[count])
        if stop > first:  # so a batch that failed is tried again, as the first of the next run
            return self._advance(stop, unpacked)
        failure = earlier_failure or failure
        excess = str(failure) if isinstance(failure, TooLargeError) else None
        return self._advance(first + 1, None, excess)

    def _end_of_run(self, enough_records: int, enough_bytes: int) -> int:
        first = self._next
        heads = self._heads[first:]
        follows = (
            self._is_intact[first + 1 :]
            & (heads["epoch"][1:] == heads["epoch"][0])
            # The checksum does not cover the offset.
            & (heads["offset"][1:] > heads["offset"][:-1] + heads["last_delta"][:-1])
            & (np.cumsum(heads["count"][:-1]) < enough_records)
            & (self._starts[first + 1 :] - self._starts[first] < enough_bytes)
        )
        return first + 1 + int(np.append(follows, False).argmin())

    def _bodies(self, wanted: Int64s, enough_bytes: int) -> tuple[Bodies, Exception | None]:
        """It stops short of one that cannot be decompressed, and says why."""
        heads = self._heads.take(wanted)
        starts, ends = self._starts[wanted] + HEAD.itemsize, self._ends[wanted]
        codecs = heads["attributes"] & DefaultRecordBatch.CODEC_MASK
        if not codecs.any():
            return Bodies(heads, self._log, starts, ends), None
        parts: list[bytes] = []
        size, failure = 0, None
        decompress = Decompressor(limits.BATCH_BYTES).decompress
        try:
            for codec, packed in zip(codecs.tolist(), cut(self._log, starts, ends), strict=True):
                parts.append(part := decompress(codec, packed))
                if (size := size + len(part)) >= enough_bytes:
                    break
        except MemoryError:
            raise
        except Exception as error:  # each codec has errors of its own
            failure = error.with_traceback(None)  # which would keep all that came out
        bounds = np.cumsum([0, *map(len, parts)])
        return Bodies(heads[: len(parts)], b"".join(parts), bounds[:-1], bounds[1:]), failure

    def _advance(self, stop: int, unpacked: Unpacked | None, excess: str | None = None) -> Run:
        first, last = self._heads[self._next], self._heads[stop - 1]
        self._next = stop
        next_offset = int(last["offset"]) + int(last["last_delta"]) + 1
        return Run(int(first["offset"]), next_offset, int(first["epoch"]), unpacked, excess)


def _bounds(origin: str, log: bytes) -> Int64s:
    """Where each whole batch starts, and the last ends. A fetch may stop in the middle of one."""
    bounds, at, size = [0], 0, len(log)
    read_length, overhead, least = _LENGTH.unpack_from, _LENGTH.size, MemoryRecords.MIN_SLICE
    while at + overhead <= size and (end := at + overhead + read_length(log, at)[0]) <= size:
        if end - at < least:
            raise _damaged(origin)
        bounds.append(at := end)
    return np.array(bounds)


def _heads(origin: str, log: bytes, starts: Int64s, ends: Int64s) -> NDArray[np.void]:
    if (np.frombuffer(log, np.int8)[starts + MemoryRecords.MAGIC_OFFSET] < 2).any():
        raise UnreadableError(f"{origin} holds records in a format from before Kafka 0.11")
    if (ends - starts < HEAD.itemsize).any():
        raise _damaged(origin)
    places = max(len(log) - HEAD.itemsize + 1, 0)
    head_at_every_byte = np.ndarray(places, f"V{HEAD.itemsize}", log, strides=1)
    return head_at_every_byte[starts].view(HEAD)


def _damaged(origin: str) -> UnreadableError:
    return UnreadableError(f"the broker's log of {origin} is damaged")


def _is_committed(heads: NDArray[np.void], aborted: list[Any]) -> NDArray[np.bool_]:
    """False for a marker, and for a batch of an aborted transaction."""
    is_committed: NDArray[np.bool_] = heads["attributes"] & DefaultRecordBatch.CONTROL_MASK == 0
    if not aborted:
        return is_committed
    aborts = sorted(((a.first_offset, a.producer_id) for a in aborted), reverse=True)
    aborting: set[int] = set()  # producers
    batches = heads[["offset", "attributes", "last_delta", "producer", "count"]].tolist()
    for place, (offset, attributes, last_delta, producer, count) in enumerate(batches):
        while aborts and aborts[-1][0] <= offset + last_delta:
            aborting.add(aborts.pop()[1])
        if attributes & DefaultRecordBatch.CONTROL_MASK:
            if count:  # compaction can leave a marker's batch empty
                aborting.discard(producer)
        elif attributes & DefaultRecordBatch.TRANSACTIONAL_MASK and producer in aborting:
            is_committed[place] = False
    return is_committed
