"""The two halves of an external sort: writing sorted runs of events, and merging them.

Events go by arrival, then by stream, then by id, so the order of a file's rows does not matter.
Only those of one id at one time keep the order of their rows: nothing else can order them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evald.decode.columns import NO_LABEL, Rows
from evald.replay.scratch import ScratchFile
from evald.times import NO_TIME

PREDICTIONS, OUTCOMES = range(2)
_BLOCK_ROWS = 256  # the first key of each block stays in memory
_BYTES_AT_ONCE = 12 << 20

IdTexts = dict[bytes, str]


class Piece(NamedTuple):
    """Consecutive rows of a run."""

    stream: int
    rows: Rows
    ids: IdTexts


@dataclass(frozen=True)
class SortedRun:
    """Where the sorted rows of one stream lie in a file, and what is known without reading them.

    If the text of the ids is kept, the rows are followed by the offsets of the texts, and those.
    """

    stream: int
    dtype: np.dtype[np.void]
    offset: int
    count: int
    has_texts: bool
    block_arrivals: NDArray[np.int64]
    block_ids: NDArray[np.uint64]
    labelled: int
    untimed: int
    span: tuple[int, ...]  # the first and the last arrival with a time, if there is one

    def rows(self, file: ScratchFile, start: int, end: int) -> Rows:
        return _read(file, self.offset, self.dtype, start, end)

    def piece(self, file: ScratchFile, start: int, rows: Rows) -> Piece:
        """Of the rows that were read from there on."""
        if not self.has_texts:
            return Piece(self.stream, rows, {})
        offsets_at = self.offset + self.count * self.dtype.itemsize
        offsets = _read(file, offsets_at, np.dtype(np.int64), start, start + len(rows) + 1)
        texts_at = offsets_at + 8 * (self.count + 1) + int(offsets[0])
        texts = file.read(texts_at, int(offsets[-1] - offsets[0]))
        spans = zip(rows["id"].tolist(), pairwise((offsets - offsets[0]).tolist()), strict=True)
        return Piece(self.stream, rows, {id: texts[a:b].decode() for id, (a, b) in spans if a < b})


def write_run(file: ScratchFile, stream: int, rows: Rows, ids: Mapping[bytes, str]) -> SortedRun:
    rows = in_order(rows)
    offset = file.append(rows.view(np.uint8).data)
    if ids:
        texts = [ids.get(digest, "").encode() for digest in rows["id"].tolist()]
        file.append(np.cumsum([0, *map(len, texts)], dtype=np.int64).tobytes())
        file.append(b"".join(texts))
    arrivals, firsts = rows["arrival"], rows[::_BLOCK_ROWS]
    untimed = int(np.count_nonzero(arrivals == NO_TIME)) if arrivals[0] == NO_TIME else 0
    return SortedRun(
        stream,
        rows.dtype,
        offset,
        len(rows),
        bool(ids),
        firsts["arrival"].copy(),
        id_numbers(firsts),
        len(rows) if stream == OUTCOMES else int(np.count_nonzero(rows["label"] != NO_LABEL)),
        untimed,
        (int(arrivals[untimed]), int(arrivals[-1])) if untimed < len(rows) else (),
    )


def merge(runs: Sequence[tuple[ScratchFile, SortedRun]]) -> Iterator[list[Piece]]:
    """A few megabytes at a time, which all come before the next. The runs are in order of rows.

    All the blocks are put in order of their first keys. The rows before any one block's key can
    then lie only in the blocks before it, and only each run's last such block can hold others.
    """
    if not runs:
        return
    owners = np.repeat(np.arange(len(runs)), [len(run.block_ids) for _, run in runs])
    streams = np.array([run.stream for _, run in runs])[owners]
    arrivals = np.concatenate([run.block_arrivals for _, run in runs])
    ids = np.concatenate([run.block_ids for _, run in runs])
    order = np.lexsort((ids, streams, arrivals))
    step = max(1, _BYTES_AT_ONCE // (_BLOCK_ROWS * max(run.dtype.itemsize for _, run in runs)))

    counts = np.array([run.count for _, run in runs])
    starts, blocks = np.zeros_like(counts), np.zeros_like(counts)
    for first in range(0, len(order), step):
        blocks += np.bincount(owners[order[first : first + step]], minlength=len(runs))
        ends, pieces = np.minimum(blocks * _BLOCK_ROWS, counts), []
        for number in np.flatnonzero(starts < ends).tolist():
            (file, run), start = runs[number], int(starts[number])
            rows = run.rows(file, start, int(ends[number]))
            if first + step < len(order):
                cut = order[first + step]
                key = arrivals[cut], streams[cut], ids[cut]
                rows = rows[: _count_before(rows, run.stream, key, number <= owners[cut])]
            if len(rows):
                pieces.append(run.piece(file, start, rows))
                starts[number] += len(rows)
        yield pieces


def in_order(rows: Rows) -> Rows:
    """Files come nearly in order of time, so only ties pay for a sort by id."""
    arrivals = rows["arrival"].copy()
    if (arrivals[1:] > arrivals[:-1]).all():
        return np.ascontiguousarray(rows)
    order = np.argsort(arrivals, kind="stable")
    as_next = np.diff(arrivals[order]) == 0
    is_tied = np.append(as_next, False) | np.append(False, as_next)
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((id_numbers(rows)[tied], arrivals[tied]))]
    return rows.take(order)


def id_numbers(rows: Rows) -> NDArray[np.uint64]:
    """The first half of each id's digest."""
    return rows["id"].view(("<u8", 2))[:, 0].copy()


def _count_before(rows: Rows, stream: int, key: tuple[int, int, int], has_equals: bool) -> int:
    """Of sorted rows, of which all but the last block's are known to be."""
    known = max(0, len(rows) - _BLOCK_ROWS)
    arrival, key_stream, id = key
    low, high = known + rows["arrival"][known:].searchsorted([arrival, arrival + 1])
    if low == high or stream != key_stream:
        return int(high if stream < key_stream else low)
    return int(low + id_numbers(rows[low:high]).searchsorted(id, "right" if has_equals else "left"))


def _read(
    file: ScratchFile, offset: int, dtype: np.dtype[np.generic], start: int, end: int
) -> NDArray[Any]:
    size = dtype.itemsize
    return np.frombuffer(file.read(offset + start * size, (end - start) * size), dtype)
