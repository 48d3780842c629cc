"""Turns the decompressed records of Kafka's batches into columns.

There are two paths, and they give the same result. The general path uses kafka-python's reader,
which makes an object for each record. The fast path walks only the records' lengths in Python, and
reads all their other numbers with NumPy. It never rejects anything: it leaves whatever is large,
unusual or damaged to the general path.

In Kafka's message format 2, a record has these fields. Each number is a zigzag varint, except that
the attributes are one byte, which reads as a varint too. A length of -1 means null.

    length, attributes, timestamp delta, offset delta,
    key length, key, value length, value,
    header count, and for each header: name length, name, value length, value
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import decode_varint
from numpy.typing import NDArray

from evald import limits
from evald.kafka.compression import TooLargeError
from evald.model.records import Headers, LazyColumn, Records
from evald.times import MILLISECOND, NO_TIME

Int64s = NDArray[np.int64]

# This header precedes the records of a batch, and is never compressed.
BATCH_HEADER = np.dtype(
    [
        ("base_offset", ">i8"),
        ("length", ">i4"),
        ("leader_epoch", ">i4"),
        ("magic", "i1"),
        ("crc", ">u4"),
        ("attributes", ">i2"),
        ("last_offset_delta", ">i4"),
        ("base_timestamp", ">i8"),
        ("max_timestamp", ">i8"),
        ("producer_id", ">i8"),
        ("producer_epoch", ">i2"),
        ("base_sequence", ">i4"),
        ("record_count", ">i4"),
    ]
)

_MAX_TIMESTAMP_MS = 2**52  # In microseconds, this still fits in 64 bits.
_OBJECT_OVERHEAD_BYTES = 200  # Python adds about this much to each record, and to each header.
# Data of up to this size cannot hold too many headers, which take at least two bytes each. It
# cannot hold a message that is too long, either.
_SMALL_DATA_BYTES = 2 * limits.BATCH_HEADERS

_FAST_MAX_HEADERS_PER_RECORD = 32
_FAST_MAX_VARINT_BITS = 56
_FAST_MAX_BASE_TIMESTAMP = 2**62  # Adding a varint of the fast path to this cannot overflow.


class BatchBodies(NamedTuple):
    """Holds several batches. The uncompressed records of batch i are `data[starts[i]:ends[i]]`."""

    batch_headers: NDArray[np.void]
    data: bytes
    starts: Int64s
    ends: Int64s


class Unpacked(NamedTuple):
    records: Records  # These have timestamps. join/alignment.py adds arrival times later.
    memory_bytes: Int64s  # This estimates the memory that each record takes.


def unpack(origin: str, bodies: BatchBodies) -> tuple[Unpacked, int, Exception | None]:
    """Unpacks the batches up to the first that cannot be read.

    Returns their records, the number of batches that were read, and the error that stopped it.
    `origin` is the partition's name, which labels the records.
    """
    batch_count = len(bodies.batch_headers)
    with suppress(_NeedsGeneralPathError):
        return _unpack_fast(origin, bodies), batch_count, None
    records: list[Any] = []
    for index in range(batch_count):
        body = bodies.data[bodies.starts[index] : bodies.ends[index]]
        try:
            records += _read_batch(bodies.batch_headers[index : index + 1], body)
        except MemoryError:
            raise  # This is no fault of the batch, which must not be skipped as unreadable.
        except Exception as error:
            # The traceback is dropped, because its frames would keep the batch's data in memory.
            return _as_columns(origin, records), index, error.with_traceback(None)
    return _as_columns(origin, records), batch_count, None


def slice_spans(data: bytes | memoryview, starts: Int64s, ends: Int64s) -> list[Any]:
    return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _as_microseconds(timestamps_ms: NDArray[Any]) -> Int64s:
    """Converts and bounds timestamps. A producer can write any number, and writes -1 for none."""
    bounded = timestamps_ms.clip(0, _MAX_TIMESTAMP_MS).astype(np.int64)
    return np.where(bounded > 0, bounded * MILLISECOND, NO_TIME)


# The general path


def _read_batch(batch_header: NDArray[np.void], body: bytes) -> list[Any]:
    """Returns kafka-python's objects for one batch, after checking that they are not too many."""
    record_count = int(batch_header["record_count"][0])
    if record_count > limits.BATCH_RECORDS:
        raise TooLargeError(f"has more than {limits.BATCH_RECORDS:,} records")
    _check_header_count(body, record_count)
    without_codec = batch_header.copy()
    without_codec["attributes"] &= ~DefaultRecordBatch.CODEC_MASK
    records = list(DefaultRecordBatch(without_codec.tobytes() + body))
    if any(not 0 <= record.offset < 2**63 for record in records):
        raise ValueError("a record's offset is out of range")
    return records


def _check_header_count(body: bytes, record_count: int) -> None:
    """Raises TooLargeError if the records have too many headers in all.

    A header can take two bytes in a batch, and thirty times that as an object.
    """
    if len(body) <= _SMALL_DATA_BYTES:
        return
    header_count = 0
    record_end = 0
    for _ in range(record_count):
        length, position = decode_varint(body, record_end)
        record_end = position + length
        for _ in ("attributes", "timestamp delta", "offset delta"):
            position = decode_varint(body, position)[1]
        for _ in ("key", "value"):
            length, position = decode_varint(body, position)
            position += max(length, 0)
        header_count += decode_varint(body, position)[0]
        if header_count > limits.BATCH_HEADERS:
            raise TooLargeError(f"has more than {limits.BATCH_HEADERS:,} headers")


def _as_columns(origin: str, records: list[Any]) -> Unpacked:
    # A message that is too long is cut to the least length at which the decoder still rejects it.
    kept_bytes = limits.MESSAGE_BYTES + 1
    columns = Records(
        origin,
        positions=np.array([record.offset for record in records], np.int64),
        values=[record.value and record.value[:kept_bytes] for record in records],
        timestamps=_as_microseconds(np.array([record.timestamp for record in records], float)),
        keys=[record.key for record in records],
        headers=[record.headers for record in records],
    )
    memory_bytes = []
    for record in records:
        cut_bytes = max(len(record.value or b"") - kept_bytes, 0)
        overhead_bytes = _OBJECT_OVERHEAD_BYTES * (1 + len(record.headers))
        memory_bytes.append(record.size_in_bytes - cut_bytes + overhead_bytes)
    return Unpacked(columns, np.array(memory_bytes, np.int64))


# The fast path


class _NeedsGeneralPathError(Exception):
    pass


def _require(condition: bool | np.bool_) -> None:
    """Hands the batches over to the general path unless the condition holds."""
    if not condition:
        raise _NeedsGeneralPathError


def _unpack_fast(origin: str, bodies: BatchBodies) -> Unpacked:
    """Reads each field of all records at once, or raises `_NeedsGeneralPathError`."""
    batches = bodies.batch_headers
    data = bodies.data
    counts = batches["record_count"].astype(np.int64)
    # The lazy columns keep all of `data` in memory, so it must be small.
    _require(0 < len(data) <= _SMALL_DATA_BYTES and counts.any())
    _require(counts.min() >= 0 and counts.max() <= limits.BATCH_RECORDS)
    # Under LogAppendTime, every record has the batch's `max_timestamp`, and its delta is ignored.
    is_append_time = batches["attributes"] & DefaultRecordBatch.TIMESTAMP_TYPE_MASK != 0
    base_times = np.where(is_append_time, batches["max_timestamp"], batches["base_timestamp"])
    _require(base_times.min() > -_FAST_MAX_BASE_TIMESTAMP)
    _require(base_times.max() < _FAST_MAX_BASE_TIMESTAMP)

    starts, ends = _record_spans(bodies, counts)
    cursors = _Cursors(data, starts)
    lengths = cursors.read_varints()
    _require((cursors.positions + lengths == ends).all())
    cursors.read_varints()  # Kafka defines no attributes of a record.
    time_deltas = cursors.read_varints() * ~is_append_time.repeat(counts)
    timestamps_ms = base_times.repeat(counts) + time_deltas
    offsets = batches["base_offset"].repeat(counts) + cursors.read_varints()
    _require(batches["base_offset"].min() >= 0 and offsets.min() >= 0)
    keys = cursors.read_spans()
    values = cursors.read_spans()
    headers = _HeaderSpans(data, cursors.positions)
    # Cursors only move forward, so if each ends where its record does, none has left its record.
    _require((headers.ends == ends).all())

    all_records = range(len(starts))
    records = Records(
        origin,
        positions=offsets,
        values=LazyColumn([(values.items, all_records)]),
        timestamps=_as_microseconds(timestamps_ms),
        keys=LazyColumn([(keys.items, all_records)]),
        headers=LazyColumn([(headers.items, all_records)], headers.names),
    )
    return Unpacked(records, lengths + _OBJECT_OVERHEAD_BYTES * (1 + headers.counts))


def _record_spans(bodies: BatchBodies, counts: Int64s) -> tuple[Int64s, Int64s]:
    """Returns where each record starts, and where it must end if its batch is well formed."""
    if (counts == 1).all():
        return bodies.starts, bodies.ends
    has_records = counts > 0
    sizes = bodies.ends - bodies.starts
    _require(np.where(has_records, counts <= sizes, sizes == 0).all())
    try:
        walk = _record_starts(bodies.data, bodies.starts, counts)
        starts = np.fromiter(walk, np.int64, counts.sum())
    except (IndexError, OverflowError, ValueError):
        raise _NeedsGeneralPathError from None
    # A record ends where the next starts, except that the last of a batch ends with its batch.
    ends = np.roll(starts, -1)
    last_records = np.cumsum(counts)[has_records] - 1
    ends[last_records] = bodies.ends[has_records]
    _require((starts < ends).all())
    return starts, ends


def _record_starts(data: bytes, batch_starts: Int64s, counts: Int64s) -> Iterator[int]:
    """Yields the position of each record, by skipping the length that opens the one before it.

    This is the only loop over records, so it decodes lengths below 8,192 inline. Those take one or
    two bytes of seven bits each, and zigzag encoding doubles them.
    """
    for position, count in zip(batch_starts.tolist(), counts.tolist(), strict=True):
        for _ in range(count):
            yield position
            if (low := data[position]) < 0x80:
                position += 1 + low // 2
            elif (high := data[position + 1]) < 0x80:
                position += 2 + (low - 0x80) // 2 + high * 64
            else:
                length, position = decode_varint(data, position)
                position += length


class _Spans(NamedTuple):
    """Locates one byte string, such as the key, in each of many records."""

    data: bytes
    starts: Int64s
    lengths: Int64s  # A negative length means null.

    def items(self, part: slice = slice(None)) -> list[Any]:
        starts = self.starts[part]
        lengths = self.lengths[part]
        items: list[Any] = slice_spans(self.data, starts, starts + np.maximum(lengths, 0))
        for index in np.flatnonzero(lengths < 0).tolist():
            items[index] = None
        return items


class _Cursors:
    """Holds a position in each of many records, and reads the same field from all at once."""

    def __init__(self, data: bytes, positions: Int64s) -> None:
        self.positions = positions
        self._data = data
        self._octets = np.frombuffer(data, np.uint8)

    def read_varints(self) -> Int64s:
        """Reads a zigzag varint at each position.

        Each byte gives seven bits, the lowest first, and its top bit says that another follows. The
        lowest bit of the result is the sign.
        """
        octets = self._octets.take(self.positions, mode="clip")
        self.positions = self.positions + 1  # This copies, since a caller may hold the old array.
        zigzag = (octets & 0x7F).astype(np.int64)
        shift = 0
        while (has_more := octets > 0x7F).any():
            shift += 7
            _require(shift < _FAST_MAX_VARINT_BITS)
            octets = self._octets.take(self.positions, mode="clip") * has_more
            self.positions += has_more
            zigzag |= (octets & 0x7F).astype(np.int64) << shift
        return (zigzag >> 1) ^ -(zigzag & 1)

    def read_spans(self) -> _Spans:
        """Reads a length at each position, and skips the bytes that it counts."""
        lengths = self.read_varints()
        starts = self.positions
        self.positions = starts + np.maximum(lengths, 0)
        return _Spans(self._data, starts, lengths)


class _HeaderLayer(NamedTuple):
    """Locates the n-th header of every record that has at least n."""

    record_indexes: Int64s
    names: _Spans
    values: _Spans


class _HeaderSpans:
    """Locates the headers of many records: first every record's first header, then every second."""

    def __init__(self, data: bytes, positions: Int64s) -> None:
        cursors = _Cursors(data, positions)
        self.counts = cursors.read_varints()
        self.ends = cursors.positions
        _require(self.counts.min() >= 0 and self.counts.max() <= _FAST_MAX_HEADERS_PER_RECORD)
        self._layers: list[_HeaderLayer] = []
        distinct_names = set()
        for depth in range(self.counts.max()):
            record_indexes = np.flatnonzero(self.counts > depth)
            cursors.positions = self.ends[record_indexes]
            names = cursors.read_spans()
            values = cursors.read_spans()
            # The names are copied below, so damaged lengths must not add up to more than the data.
            _require(names.lengths.min() >= 0 and names.lengths.sum(dtype=float) <= len(data))
            self.ends[record_indexes] = cursors.positions
            self._layers.append(_HeaderLayer(record_indexes, names, values))
            distinct_names.update(names.items())
        try:
            self.names = {name.decode() for name in distinct_names}
        except UnicodeDecodeError:
            raise _NeedsGeneralPathError from None

    def items(self, part: slice) -> Sequence[Headers]:
        """Builds the list of headers for each record in this range."""
        column: list[list[tuple[str, bytes | None]]] = [[] for _ in range(part.start, part.stop)]
        for layer in self._layers:
            in_part = slice(*layer.record_indexes.searchsorted([part.start, part.stop]))
            rows = (layer.record_indexes[in_part] - part.start).tolist()
            names = map(bytes.decode, layer.names.items(in_part))
            headers = zip(names, layer.values.items(in_part), strict=True)
            for row, header in zip(rows, headers, strict=True):
                column[row].append(header)
        return column
