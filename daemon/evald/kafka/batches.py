"""The record batches in one partition's answer to a fetch."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch
from kafka.record.util import decode_varint

from evald import limits
from evald.kafka.compression import TooLargeError, decompress
from evald.kafka.problems import UnreadableError
from evald.records import Records
from evald.times import MILLISECOND, NO_TIME

_LATEST_MILLISECOND = 2**52
_OBJECT_BYTES = 200  # about what Python adds to a record, and to a header
_HEADER_BYTES = DefaultRecordBatch.HEADER_STRUCT.size
_CODEC_BYTE = DefaultRecordBatch.ATTRIBUTES_OFFSET + 1


class Batch(NamedTuple):
    first_offset: int
    next_offset: int
    epoch: int  # of the leader that wrote it
    records: list[Any] | None  # empty for a marker or an aborted transaction; None if unreadable
    excess: str | None = None  # what it has too much of, if that and not damage is the cause


def read_batches(origin: str, answer: Any) -> Iterator[Batch]:
    """Each is unpacked when its turn comes, so what waits stays compressed."""
    try:
        batches = list(MemoryRecords(answer.records or b""))
    except (CorruptRecordError, struct.error):
        raise UnreadableError(f"the broker's log of {origin} is damaged") from None
    if any(batch.magic < 2 for batch in batches):
        raise UnreadableError(f"{origin} holds records in a format from before Kafka 0.11")
    return _committed(batches, answer.records, answer.aborted_transactions or [])


def _committed(batches: list[Any], log: bytes, aborted: list[Any]) -> Iterator[Batch]:
    aborts = sorted(((a.first_offset, a.producer_id) for a in aborted), reverse=True)
    aborting: set[int] = set()  # producers
    end = 0
    for batch in batches:
        start, end = end, end + batch.size_in_bytes
        place = (batch.base_offset, batch.next_offset, batch.leader_epoch)
        while aborts and aborts[-1][0] < batch.next_offset:
            aborting.add(aborts.pop()[1])
        if not batch.validate_crc():
            yield Batch(*place, None)
        elif batch.is_control_batch:
            if batch.records_count:  # compaction can leave a marker's batch empty
                aborting.discard(batch.producer_id)
            yield Batch(*place, [])
        elif aborting and batch.is_transactional and batch.producer_id in aborting:
            yield Batch(*place, [])
        else:
            yield Batch(*place, *_unpack(batch, log[start:end]))


def _unpack(batch: Any, stored: bytes) -> tuple[list[Any] | None, str | None]:
    try:
        if batch.records_count > limits.BATCH_RECORDS:
            raise TooLargeError(f"has more than {limits.BATCH_RECORDS:,} records")
        header, data = bytearray(stored[:_HEADER_BYTES]), stored[_HEADER_BYTES:]
        if codec := batch.compression_type:
            header[_CODEC_BYTE] ^= codec
            data = decompress(codec, data, limits.BATCH_BYTES)
        _check_headers(data, batch.records_count)
        records = list(DefaultRecordBatch(header + data))
        return list(map(_clipped, records)) if len(data) > limits.MESSAGE_BYTES else records, None
    except TooLargeError as excess:
        return None, str(excess)
    except MemoryError:
        raise
    except Exception:  # each codec has errors of its own
        return None, None


def _check_headers(data: bytes, records: int) -> None:
    """A header can take two bytes in a batch, and thirty times that as an object."""
    if len(data) <= 2 * limits.BATCH_HEADERS:
        return
    headers = end = 0
    for _ in range(records):
        length, at = decode_varint(data, end)
        end = at + length
        for _ in ("attributes", "timestamp", "offset"):
            at = decode_varint(data, at)[1]
        for _ in ("key", "value"):
            length, at = decode_varint(data, at)
            at += max(length, 0)
        headers += decode_varint(data, at)[0]
        if headers > limits.BATCH_HEADERS:
            raise TooLargeError(f"has more than {limits.BATCH_HEADERS:,} headers")


def _clipped(record: Any) -> Any:
    """Of a message that is too long, only as much is kept as it takes to reject it."""
    excess = len(record.value or b"") - (limits.MESSAGE_BYTES + 1)
    if excess <= 0:
        return record
    stamp = (record.offset, record.timestamp, record.timestamp_type)
    value = record.value[:-excess]
    return DefaultRecord(record.size_in_bytes - excess, *stamp, record.key, value, record.headers)


def first_that_fit(records: list[Any], memory_bytes: int) -> list[Any]:
    """At least one, if there is any."""
    sizes = [r.size_in_bytes + _OBJECT_BYTES * (1 + len(r.headers)) for r in records]
    if sum(sizes) <= memory_bytes:
        return records
    return records[: max(1, int(np.searchsorted(np.cumsum(sizes), memory_bytes, "right")))]


def as_columns(origin: str, records: list[Any]) -> Records:
    # A producer can write any timestamp at all, and -1 for none.
    timestamps = np.array([r.timestamp for r in records], float).clip(0, _LATEST_MILLISECOND)
    return Records(
        origin,
        positions=[r.offset for r in records],
        values=[r.value for r in records],
        arrivals=np.where(
            timestamps > 0, timestamps.astype(np.int64) * MILLISECOND, NO_TIME
        ).tolist(),
        keys=[r.key for r in records],
        headers=[r.headers for r in records],
    )
