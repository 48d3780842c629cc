"""The record batches in one partition's answer to a fetch."""

import struct
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords

from evald.kafka.problems import UnreadableError
from evald.records import Records
from evald.times import MILLISECOND, NO_TIME

_LATEST_MILLISECOND = 2**52


class Batch(NamedTuple):
    first_offset: int
    next_offset: int
    epoch: int  # of the leader that wrote it
    records: list[Any] | None  # empty for a marker or an aborted transaction; None if corrupt


def read_batches(origin: str, answer: Any) -> Iterator[Batch]:
    """Each is unpacked when its turn comes, so what waits stays compressed."""
    try:
        batches = deque(MemoryRecords(answer.records or b""))
    except (CorruptRecordError, struct.error):
        raise UnreadableError(f"the broker's log of {origin} is damaged") from None
    if any(batch.magic < 2 for batch in batches):
        raise UnreadableError(f"{origin} holds records in a format from before Kafka 0.11")
    return _committed(batches, answer.aborted_transactions or [])


def _committed(batches: deque[Any], aborted: list[Any]) -> Iterator[Batch]:
    aborts = sorted(((a.first_offset, a.producer_id) for a in aborted), reverse=True)
    aborting: set[int] = set()  # producers
    while batches:
        batch = batches.popleft()  # once unpacked it is large, so it is not kept
        next_offset = batch.next_offset
        while aborts and aborts[-1][0] < next_offset:
            aborting.add(aborts.pop()[1])
        records = _unpack(batch)
        if records and batch.is_control_batch:
            aborting.discard(batch.producer_id)
            records = []
        elif aborting and batch.is_transactional and batch.producer_id in aborting:
            records = []
        yield Batch(batch.base_offset, next_offset, batch.leader_epoch, records)


def _unpack(batch: Any) -> list[Any] | None:
    try:
        return list(batch) if batch.validate_crc() else None
    except MemoryError:
        raise
    except Exception:  # each codec has errors of its own
        return None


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
