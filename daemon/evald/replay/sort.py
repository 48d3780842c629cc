"""This module puts a replay's events in order of time, with an external merge sort.

A `Spool` writes the events to a scratch file in sorted *runs*, and merges those as it is read, so
memory does not grow with the number of events. A `Timeline` hands them out up to a given watermark.

Events are sorted by arrival, then by stream (predictions first), and then by id. So the order of a
file's rows does not matter. Only events with the same id and time keep the order of their rows,
because nothing else can order them.

An event's *arrival* is the time at which it is handed to the join. Its id is a 16-byte digest. The
*notes* of a batch are all that was decoded except the rows: the names, the rejections and the
counts. A *shard* is a subset of the ids that fits in memory.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evald.config.monitor import Monitor
from evald.errors import EvaldError
from evald.model.events import NO_LABEL, Events
from evald.model.inputs import InputTable, record_keys
from evald.model.tables import Rows
from evald.replay.scratch import ScratchFile
from evald.report.calendar import MIN_GAP, Calendar, Span, active_spans
from evald.times import DAY, NO_TIME

PREDICTIONS, OUTCOMES = range(2)
EVENTS_PER_RUN = 60_000  # Callers collect at least this many, as each run makes merging slower.
MAX_STEPS = 600_000  # This is over a year of minutes.

_BLOCK_ROWS = 256  # A run is divided into blocks, and the first key of each stays in memory.
_BYTES_AT_ONCE = 12 << 20  # A merge reads about this much at a time.
_BYTES_PER_SHARD = 64 << 20
_BATCH_EVENTS = 80_000  # A timeline's batches hold at most this many events.
_TEXT_OFFSET = np.dtype(np.int64)

IdTexts = dict[bytes, str]  # This maps an id's digest to its text.


class Piece(NamedTuple):
    """A piece holds consecutive rows of one run."""

    stream: int
    rows: Rows
    ids: IdTexts
    inputs: InputTable | None


class _StoredInputs(NamedTuple):
    """This says where the sampled inputs of a run lie in its file. They are in the run's order."""

    offset: int
    row_indexes: NDArray[np.int32]  # These rows of the run have inputs.
    header: InputTable  # This has the features and the texts, but no rows.

    def read(self, file: ScratchFile, start: int, rows: Rows) -> InputTable | None:
        """Returns the inputs of the rows that were read from index `start` on."""
        first, last = self.row_indexes.searchsorted([start, start + len(rows)]).tolist()
        if first == last:
            return None
        sampled, width = rows[self.row_indexes[first:last] - start], len(self.header.features)
        codes = _read(file, self.offset, np.dtype(np.uint16), first * width, last * width)
        keys = record_keys(sampled["id"], sampled)
        return replace(self.header, columns={"key": keys, "codes": codes.reshape(-1, width)})


@dataclass(frozen=True)
class SortedRun:
    """This says where a run of one stream lies in a file, and what is known without reading it.

    If the text of the ids is kept, the rows are followed by `count + 1` offsets, and by the texts.
    """

    stream: int
    dtype: np.dtype[np.void]
    offset: int
    count: int
    has_texts: bool
    # These are the arrival and the id of the first row of each block.
    block_arrivals: NDArray[np.int64]
    block_ids: NDArray[np.uint64]
    labeled: int  # This many rows carry a label.
    untimed: int  # This many rows have no time. They come first.
    span: tuple[int, ...]  # This is the first and the last arrival, or empty if all are untimed.
    inputs: _StoredInputs | None

    def rows(self, file: ScratchFile, start: int, end: int) -> Rows:
        return _read(file, self.offset, self.dtype, start, end)

    def piece(self, file: ScratchFile, start: int, rows: Rows) -> Piece:
        """Returns the rows that were read from index `start` on, with the text of their ids.

        The result has no texts unless the monitor has `show_ids`.
        """
        inputs = self.inputs.read(file, start, rows) if self.inputs else None
        if not self.has_texts:
            return Piece(self.stream, rows, {}, inputs)
        offsets_at = self.offset + self.count * self.dtype.itemsize
        texts_at = offsets_at + (self.count + 1) * _TEXT_OFFSET.itemsize
        offsets = _read(file, offsets_at, _TEXT_OFFSET, start, start + len(rows) + 1)
        texts = file.read(texts_at + int(offsets[0]), int(offsets[-1] - offsets[0]))
        spans = zip(rows["id"].tolist(), pairwise((offsets - offsets[0]).tolist()), strict=True)
        ids = {digest: texts[begin:end].decode() for digest, (begin, end) in spans if begin < end}
        return Piece(self.stream, rows, ids, inputs)


def write_runs(file: ScratchFile, events: Events) -> tuple[list[SortedRun], Events]:
    """Writes a sorted run for each stream. Returns the runs, and the events without their rows."""
    streams = enumerate((events.predictions, events.outcomes))
    runs = [_write_run(file, stream, rows, events) for stream, rows in streams if len(rows)]
    # An empty slice is copied, because a view would keep all the rows in memory.
    notes = replace(
        events,
        predictions=events.predictions[:0].copy(),
        outcomes=events.outcomes[:0].copy(),
        ids={},
        inputs=None,
    )
    return runs, notes


def _write_run(file: ScratchFile, stream: int, rows: Rows, events: Events) -> SortedRun:
    rows, ids = in_order(rows), events.ids
    offset = file.append(rows.view(np.uint8).data)
    if ids:
        texts = [ids.get(digest, "").encode() for digest in rows["id"].tolist()]
        file.append(np.cumsum([0, *map(len, texts)], dtype=_TEXT_OFFSET).tobytes())
        file.append(b"".join(texts))
    arrivals = rows["arrival"]
    block_starts = rows[::_BLOCK_ROWS]
    untimed = int(np.count_nonzero(arrivals == NO_TIME)) if arrivals[0] == NO_TIME else 0
    labeled = len(rows) if stream == OUTCOMES else int(np.count_nonzero(rows["label"] != NO_LABEL))
    return SortedRun(
        stream=stream,
        dtype=rows.dtype,
        offset=offset,
        count=len(rows),
        has_texts=bool(ids),
        block_arrivals=block_starts["arrival"].copy(),
        block_ids=id_numbers(block_starts),
        labeled=labeled,
        untimed=untimed,
        span=(int(arrivals[untimed]), int(arrivals[-1])) if untimed < len(rows) else (),
        inputs=_write_inputs(file, rows, events.inputs) if stream == PREDICTIONS else None,
    )


def _write_inputs(file: ScratchFile, rows: Rows, inputs: InputTable | None) -> _StoredInputs | None:
    if not inputs:
        return None
    row_indexes, input_rows = inputs.find(record_keys(rows["id"], rows))
    offset = file.append(inputs.columns["codes"][input_rows].tobytes())
    return _StoredInputs(offset, row_indexes.astype(np.int32), inputs[input_rows[:0]])


def merge(runs: Sequence[tuple[ScratchFile, SortedRun]]) -> Iterator[list[Piece]]:
    """Yields the runs' rows in lists of pieces. Every row of a list sorts before the next list.

    All the blocks are sorted by their first keys, and read a few megabytes at a time. The first key
    of the next unread block is the cut. Rows before the cut can lie only in the blocks already
    reached, and only the last of those in each run can also hold rows after it. Where keys are
    equal, the rows of the earlier run come first.
    """
    if not runs:
        return
    run_of_block = np.repeat(np.arange(len(runs)), [len(run.block_ids) for _, run in runs])
    streams = np.array([run.stream for _, run in runs])[run_of_block]
    arrivals = np.concatenate([run.block_arrivals for _, run in runs])
    ids = np.concatenate([run.block_ids for _, run in runs])
    order = np.lexsort((ids, streams, arrivals))
    block_bytes = _BLOCK_ROWS * max(run.dtype.itemsize for _, run in runs)
    blocks_at_once = max(1, _BYTES_AT_ONCE // block_bytes)

    run_lengths = np.array([run.count for _, run in runs])
    rows_yielded = np.zeros_like(run_lengths)
    blocks_reached = np.zeros_like(run_lengths)
    for first in range(0, len(order), blocks_at_once):
        following = first + blocks_at_once
        blocks_reached += np.bincount(run_of_block[order[first:following]], minlength=len(runs))
        ends = np.minimum(blocks_reached * _BLOCK_ROWS, run_lengths)
        pieces = []
        for index in np.flatnonzero(rows_yielded < ends).tolist():
            file, run = runs[index]
            start = int(rows_yielded[index])
            rows = run.rows(file, start, int(ends[index]))
            if following < len(order):
                cut = order[following]
                key = arrivals[cut], streams[cut], ids[cut]
                include_equal = index <= run_of_block[cut]
                rows = rows[: _count_before(rows, run.stream, key, include_equal)]
            if len(rows):
                pieces.append(run.piece(file, start, rows))
                rows_yielded[index] += len(rows)
        yield pieces


def in_order(rows: Rows) -> Rows:
    """Returns the rows sorted by arrival and then by id.

    Files are usually almost in order of time, so only rows with equal arrivals are sorted by id.
    """
    arrivals = rows["arrival"].copy()
    if (arrivals[1:] > arrivals[:-1]).all():
        return np.ascontiguousarray(rows)
    order = np.argsort(arrivals, kind="stable")
    equals_next = np.diff(arrivals[order]) == 0
    is_tied = np.append(equals_next, False) | np.append(False, equals_next)
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((id_numbers(rows)[tied], arrivals[tied]))]
    return rows.take(order)


def id_numbers(rows: Rows) -> NDArray[np.uint64]:
    """Returns the first half of each id's digest, as a number.

    NumPy sorts and compares numbers much faster than bytes, and 64 bits rarely collide.
    """
    return rows["id"].view(("<u8", 2))[:, 0].copy()


def _count_before(rows: Rows, stream: int, key: tuple[int, int, int], include_equal: bool) -> int:
    """Returns how many of the sorted rows come before the key, which is (arrival, stream, id).

    The caller guarantees that all but the last `_BLOCK_ROWS` of them do.
    """
    known = max(0, len(rows) - _BLOCK_ROWS)
    arrival, key_stream, key_id = key
    low, high = known + rows["arrival"][known:].searchsorted([arrival, arrival + 1])
    if low == high or stream != key_stream:
        return int(high if stream < key_stream else low)
    tied_ids = id_numbers(rows[low:high])
    return int(low + tied_ids.searchsorted(key_id, "right" if include_equal else "left"))


def _read(
    file: ScratchFile, offset: int, dtype: np.dtype[np.generic], start: int, end: int
) -> NDArray[Any]:
    """Reads the items from `start` to `end` of the array that begins at `offset`."""
    size = dtype.itemsize
    return np.frombuffer(file.read(offset + start * size, (end - start) * size), dtype)


class Spool:
    """A spool holds any number of events, and can be read in order of time any number of times.

    Events must be added in the order of their rows. The temporary file goes in `folder`.
    """

    def __init__(self, monitor: Monitor, folder: Path | None = None) -> None:
        self.file = ScratchFile(folder)
        self._no_events = Events.empty(monitor)
        self._runs: list[tuple[ScratchFile, SortedRun]] = []
        self._notes = [self._no_events]

    @classmethod
    def of(cls, monitor: Monitor, events: Events) -> Self:
        spool = cls(monitor)
        spool.add(events)
        return spool

    def add(self, events: Events) -> None:
        self.add_runs(self.file, *write_runs(self.file, events))

    def add_runs(self, file: ScratchFile, runs: Sequence[SortedRun], notes: Events) -> None:
        """Adds runs that `write_runs` has written to this file, perhaps in a worker process."""
        self._runs += [(file, run) for run in runs]
        self._notes.append(notes)

    def extend(self, later: "Spool") -> None:
        """Adds the events of another spool after this one's. Its files are shared, not copied."""
        self._runs += later._runs
        self._notes.append(later.notes)

    @property
    def notes(self) -> Events:
        """Returns all that was added except the rows: the names, the rejections and the counts."""
        if len(self._notes) > 1:
            self._notes = [Events.concatenate(self._notes)]
        return self._notes[0]

    def __len__(self) -> int:
        return sum(run.count for _, run in self._runs)

    @property
    def size_bytes(self) -> int:
        return sum(run.count * run.dtype.itemsize for _, run in self._runs)

    def count(self, stream: int) -> int:
        return sum(run.count for run in self._runs_of(stream))

    def untimed(self, stream: int) -> int:
        """Returns how many events of the stream have no time."""
        return sum(run.untimed for run in self._runs_of(stream))

    @property
    def labelled(self) -> int:
        """Returns the number of outcomes, plus that of predictions that carry their own label."""
        return sum(run.labeled for _, run in self._runs)

    @property
    def span(self) -> tuple[int, int]:
        """Returns the first and the last arrival, or `NO_TIME` twice if no event has a time."""
        ends = [end for _, run in self._runs for end in run.span]
        return min(ends, default=NO_TIME), max(ends, default=NO_TIME)

    def active_spans(self) -> list[Span]:
        """Returns the spans that hold the arrivals, split where stray ones lie far apart.

        A report can then skip the empty periods between, say, one event dated 1970 and all the
        others.
        """
        first, last = self.span
        if last - first < MIN_GAP:
            return [Span(first, last)]
        days = []  # For each day of each run, this gets the first and last arrival and the count.
        for file, run in self._runs:
            for start in range(run.untimed, run.count, EVENTS_PER_RUN):
                times = run.rows(file, start, min(start + EVENTS_PER_RUN, run.count))["arrival"]
                _, starts, counts = np.unique(times // DAY, return_index=True, return_counts=True)
                days.append([times[starts], times[starts + counts - 1], counts])
        return active_spans(*np.concatenate(days, axis=1))

    def in_order(self) -> Iterator[Events]:
        """Yields the events in order, a few megabytes at a time, without the notes."""
        for pieces in merge(self._runs):
            events = self._to_events(pieces)
            yield replace(
                events, predictions=in_order(events.predictions), outcomes=in_order(events.outcomes)
            )

    @property
    def shard_count(self) -> int:
        """Returns into how many shards the events must be divided, for each to fit in memory."""
        return self.size_bytes // _BYTES_PER_SHARD + 1

    def shard(self, index: int, shard_count: int) -> Events:
        """Returns all the events whose ids fall in one shard. This reads the whole spool."""
        pieces = []
        for file, run in self._runs:
            stream, rows, ids, inputs = run.piece(file, 0, run.rows(file, 0, run.count))
            rows = rows.compress(id_numbers(rows) % shard_count == index)
            if ids:
                ids = {digest: ids[digest] for digest in rows["id"].tolist() if digest in ids}
            inputs = inputs and inputs.of_predictions(rows["id"], rows)
            pieces.append(Piece(stream, rows, ids, inputs))
        return self._to_events(pieces)

    def has_a_labeled_id(self) -> bool:
        """Returns whether any prediction carries a label, or shares its id with an outcome.

        Times are ignored. So when a join gives no pairs, this tells ids that never match from
        labels that came outside the wait.
        """
        for index in range(self.shard_count):
            events = self.shard(index, self.shard_count)
            if (events.predictions["label"] != NO_LABEL).any():
                return True
            if np.isin(id_numbers(events.outcomes), id_numbers(events.predictions)).any():
                return True
        return False

    def _runs_of(self, stream: int) -> list[SortedRun]:
        return [run for _, run in self._runs if run.stream == stream]

    def _to_events(self, pieces: Sequence[Piece]) -> Events:
        empty = self._no_events
        parts = [
            Events(rows, empty.outcomes, ids=ids, inputs=inputs)
            if stream == PREDICTIONS
            else Events(empty.predictions, rows, ids=ids)
            for stream, rows, ids, inputs in pieces
        ]
        return Events.concatenate([empty, *parts])


class Timeline:
    """A timeline hands out a spool's events once, in order, in batches up to a rising watermark."""

    def __init__(self, events: Spool) -> None:
        self.first, self.last = events.span
        self._events = events
        self._notes = events.notes
        self._unread = events.in_order()
        self._hold(self._notes)

    @cached_property
    def spans(self) -> list[Span]:
        """The ranges of time that hold the events. There are none if no event has a time."""
        return self._events.active_spans() if self.last != NO_TIME else []

    def boundaries(self, calendar: Calendar) -> NDArray[np.int64]:
        """Returns the boundaries of the periods, from the first event to the last.

        The long gap between a stray event and the others counts as one period.
        """
        self.require_times()
        return np.concatenate(list(calendar.edges(self.spans, MAX_STEPS).values()))

    def steps(self, calendar: Calendar) -> list[int]:
        """Returns the boundaries that lie at or after the first event, and before the last.

        These are the watermarks at which a replay with `--every` takes a snapshot. The caller takes
        one more at the end of the input.
        """
        boundaries = self.boundaries(calendar).tolist()
        return [time for time in boundaries if self.first <= time < self.last]

    def require_times(self) -> None:
        if self.last == NO_TIME:
            raise EvaldError("--every needs times, and no event has one: set `fields: {time: ...}`")

    def until(self, watermark: int) -> Iterator[tuple[Events, int, bool]]:
        """Yields the remaining events up to the watermark, as (batch, its watermark, is last).

        There is always a last batch, even if it is empty, and it has the requested watermark.
        """
        while True:
            due = int(self._arrivals.searchsorted(watermark, "right"))
            following = next(self._unread, None) if due == len(self._arrivals) else None
            # The batches are of equal size, because a small one costs more for each event. If no
            # more events follow, one batch is held back to be the last.
            held_back = 1 if following is None else 0
            for batches_left in range(math.ceil(due / _BATCH_EVENTS), held_back, -1):
                count = due // batches_left
                due -= count
                reached = int(self._arrivals[count - 1])
                yield self._take(count), reached, False
            if following is None:
                yield self._take(due), watermark, True
                return
            self._hold(following)

    def _hold(self, events: Events) -> None:
        """Makes these the events to hand out next, and interleaves their two streams by arrival."""
        arrivals = np.concatenate([events.predictions["arrival"], events.outcomes["arrival"]])
        order = np.argsort(arrivals, kind="stable")
        self._held = events
        self._arrivals = arrivals[order]
        self._is_prediction = order < len(events.predictions)

    def _take(self, count: int) -> Events:
        """Removes and returns the first `count` of the held events."""
        held = self._held
        prediction_count = int(np.count_nonzero(self._is_prediction[:count]))
        predictions, later_predictions = np.split(held.predictions, [prediction_count])
        outcomes, later_outcomes = np.split(held.outcomes, [count - prediction_count])
        self._held = replace(held, predictions=later_predictions, outcomes=later_outcomes)
        self._arrivals = self._arrivals[count:]
        self._is_prediction = self._is_prediction[count:]
        notes = self._notes
        # Rejections have no time, so they go with the first batch only.
        self._notes = notes.without_record_counts()
        return replace(
            notes, predictions=predictions, outcomes=outcomes, ids=held.ids, inputs=held.inputs
        )
