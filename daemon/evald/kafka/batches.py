"""Splits one partition's part of a fetch response into record batches, and unpacks them in runs.

A producer may send a batch for each record, so many batches are checked and unpacked in one step.
A batch is decompressed only when it is taken, so the ones that wait take little memory.

Every batch's checksum is verified. Transaction markers and aborted transactions are left out. A
batch that is damaged or too large is reported by itself, and does not affect its neighbors.

A *run* is a series of consecutive batches that are unpacked together. `origin` is the partition's
name, TOPIC/INDEX, which labels records and errors.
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
from evald.kafka.unpacking import BATCH_HEADER, BatchBodies, Int64s, Unpacked, slice_spans, unpack

# A batch opens with its offset, which is skipped here, and the length of all that follows.
_LENGTH_PREFIX = struct.Struct(">8xi")
_MESSAGE_FORMAT = 2  # Kafka 0.11 introduced this value of a batch's magic byte.


class BatchRun(NamedTuple):
    """Holds consecutive batches of one leader epoch, or a single batch that cannot be read."""

    first_offset: int
    next_offset: int
    epoch: int
    unpacked: Unpacked | None  # None means that the batch cannot be read.
    exceeded_limit: str | None = None  # This is set if the cause is its size, and not damage.


class Batches:
    """Holds the batches of one fetch that have not been taken yet. `len` counts them."""

    def __init__(self, origin: str, response: Any) -> None:
        self._origin = origin
        self._data = response.records or b""
        boundaries = _batch_boundaries(origin, self._data)
        self._starts = boundaries[:-1]
        self._ends = boundaries[1:]
        self._headers = _batch_headers(origin, self._data, self._starts, self._ends)
        self._is_committed = _is_committed(self._headers, response.aborted_transactions or [])
        checksum_starts = self._starts + DefaultRecordBatch.ATTRIBUTES_OFFSET
        checksums = map(crc32c, slice_spans(memoryview(self._data), checksum_starts, self._ends))
        self._is_intact = self._headers["crc"] == np.fromiter(checksums, np.uint32)
        self._next_index = 0

    def __len__(self) -> int:
        return len(self._headers) - self._next_index

    def take(self, enough_records: int, enough_bytes: int) -> BatchRun:
        """Takes one batch, and then more until there are enough records or enough bytes."""
        first = self._next_index
        if not self._is_intact[first]:
            return self._advance(first + 1, None)
        stop = self._end_of_run(enough_records, enough_bytes)
        committed = first + np.flatnonzero(self._is_committed[first:stop])
        bodies, decompression_error = self._decompress(committed, enough_bytes)
        unpacked, unpacked_count, unpacking_error = unpack(self._origin, bodies)
        if unpacked_count < len(committed):
            stop = int(committed[unpacked_count])
        if stop > first:
            # If a later batch failed, it is tried again and reported as the first of the next run.
            return self._advance(stop, unpacked)
        error = unpacking_error or decompression_error
        exceeded_limit = str(error) if isinstance(error, TooLargeError) else None
        return self._advance(first + 1, None, exceeded_limit)

    def _end_of_run(self, enough_records: int, enough_bytes: int) -> int:
        """Returns the index of the first batch that cannot be in one run with the next batch."""
        first = self._next_index
        headers = self._headers[first:]
        previous, later = headers[:-1], headers[1:]
        continues_run = (
            self._is_intact[first + 1 :]
            & (later["leader_epoch"] == headers["leader_epoch"][0])
            # The checksum does not cover the offset, so a damaged one shows only in the order.
            & (later["base_offset"] > previous["base_offset"] + previous["last_offset_delta"])
            & (np.cumsum(previous["record_count"]) < enough_records)
            & (self._starts[first + 1 :] - self._starts[first] < enough_bytes)
        )
        # `argmin` finds the first False. The appended one ends the run after the last batch.
        return first + 1 + int(np.append(continues_run, False).argmin())

    def _decompress(
        self, indexes: Int64s, enough_bytes: int
    ) -> tuple[BatchBodies, Exception | None]:
        """Decompresses these batches until there are enough bytes, or until one fails.

        Returns those that were decompressed, and the error if there was one.
        """
        headers = self._headers.take(indexes)
        starts = self._starts[indexes] + BATCH_HEADER.itemsize
        ends = self._ends[indexes]
        codecs = headers["attributes"] & DefaultRecordBatch.CODEC_MASK
        if not codecs.any():
            return BatchBodies(headers, self._data, starts, ends), None

        bodies: list[bytes] = []
        size = 0
        failure = None
        decompress = Decompressor(limits.BATCH_BYTES).decompress
        try:
            spans = slice_spans(self._data, starts, ends)
            for codec, compressed in zip(codecs.tolist(), spans, strict=True):
                body = decompress(codec, compressed)
                bodies.append(body)
                size += len(body)
                if size >= enough_bytes:
                    break
        except MemoryError:
            raise
        except Exception as error:  # Each codec has its own errors.
            failure = error.with_traceback(None)  # The traceback would keep the output in memory.
        boundaries = np.cumsum([0, *map(len, bodies)])
        data = b"".join(bodies)
        return BatchBodies(headers[: len(bodies)], data, boundaries[:-1], boundaries[1:]), failure

    def _advance(
        self, stop: int, unpacked: Unpacked | None, exceeded_limit: str | None = None
    ) -> BatchRun:
        """Marks the batches before the index `stop` as taken, and returns them as a run."""
        first = self._headers[self._next_index]
        last = self._headers[stop - 1]
        self._next_index = stop
        return BatchRun(
            first_offset=int(first["base_offset"]),
            next_offset=int(last["base_offset"]) + int(last["last_offset_delta"]) + 1,
            epoch=int(first["leader_epoch"]),
            unpacked=unpacked,
            exceeded_limit=exceeded_limit,
        )


def _batch_boundaries(origin: str, data: bytes) -> Int64s:
    """Returns where each complete batch starts, followed by where the last one ends.

    A fetch may stop in the middle of a batch. That part is ignored, and is fetched again later.
    """
    # The loop may run once for each record, so it reads only local variables.
    read_length = _LENGTH_PREFIX.unpack_from
    prefix_bytes = _LENGTH_PREFIX.size
    min_batch_bytes = MemoryRecords.MIN_SLICE
    size = len(data)

    boundaries = [0]
    start = 0
    while start + prefix_bytes <= size:
        end = start + prefix_bytes + read_length(data, start)[0]
        if end > size:
            break
        if end - start < min_batch_bytes:
            raise _damaged_log(origin)
        boundaries.append(end)
        start = end
    return np.array(boundaries)


def _batch_headers(origin: str, data: bytes, starts: Int64s, ends: Int64s) -> NDArray[np.void]:
    magic_bytes = np.frombuffer(data, np.int8)[starts + MemoryRecords.MAGIC_OFFSET]
    if (magic_bytes < _MESSAGE_FORMAT).any():
        raise UnreadableError(f"{origin} holds records in a format from before Kafka 0.11")
    header_bytes = BATCH_HEADER.itemsize
    if (ends - starts < header_bytes).any():
        raise _damaged_log(origin)
    # This view has an overlapping item at every byte, so indexing it copies all headers at once.
    item_count = max(len(data) - header_bytes + 1, 0)
    header_at_every_byte = np.ndarray(item_count, f"V{header_bytes}", data, strides=1)
    return header_at_every_byte[starts].view(BATCH_HEADER)


def _damaged_log(origin: str) -> UnreadableError:
    return UnreadableError(f"the broker's log of {origin} is damaged")


def _is_committed(headers: NDArray[np.void], aborted_transactions: list[Any]) -> NDArray[np.bool_]:
    """Returns False for each transaction marker, and for each batch of an aborted transaction.

    The broker gives the producer and the first offset of each aborted transaction. That producer's
    transactional batches are aborted from there up to its next marker.
    """
    is_committed: NDArray[np.bool_] = headers["attributes"] & DefaultRecordBatch.CONTROL_MASK == 0
    if not aborted_transactions:
        return is_committed
    # The earliest is last, where it can be popped.
    upcoming = sorted(((t.first_offset, t.producer_id) for t in aborted_transactions), reverse=True)
    aborting_producers: set[int] = set()
    columns = ["base_offset", "attributes", "last_offset_delta", "producer_id", "record_count"]
    for index, header in enumerate(headers[columns].tolist()):
        base_offset, attributes, last_offset_delta, producer_id, record_count = header
        while upcoming and upcoming[-1][0] <= base_offset + last_offset_delta:
            _, aborting_producer = upcoming.pop()
            aborting_producers.add(aborting_producer)
        if attributes & DefaultRecordBatch.CONTROL_MASK:
            if record_count:  # Compaction can leave a marker's batch empty.
                aborting_producers.discard(producer_id)
        elif (
            attributes & DefaultRecordBatch.TRANSACTIONAL_MASK and producer_id in aborting_producers
        ):
            is_committed[index] = False
    return is_committed
