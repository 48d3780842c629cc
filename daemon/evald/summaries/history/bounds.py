"""What keeps a bucket small. Both ways lose detail, and neither changes a total."""

import numpy as np

from evald.summaries.history.scales import NO_SCORE
from evald.summaries.history.sums import Sums, grouped, groups, select, size
from evald.summaries.history.tables import FOR_PERIODS, HistoryTable

ROWS_OF_A_BUCKET = 4096
CROWDED = 1  # in the tables for periods, the digest of a name that a full bucket gave up
_SKETCHES_OF_A_BUCKET = 32
_DETAILS = ("value", "octave", "bin", "version")  # in the order in which they are given up
_DETAILS_OF_PERIODS = ("version", "value")
_LEVELS = 64


def merged(table: HistoryTable, rows: Sums, most_steps: int) -> Sums:
    """One row for each key, in order of bucket. A sketch is coarsened until it fits."""
    keys, sums = ("bucket", *table.keys), ("count", *table.sums)
    if "step" not in rows or not size(rows):
        return grouped(rows, keys, sums)
    sketch, _ = groups([rows[name] for name in keys[:-2]])
    if rows["level"].any():
        levels = np.zeros(sketch.max() + 1, np.int64)
        np.maximum.at(levels, sketch, rows["level"])
        rows = _coarsened(rows, levels[sketch] - rows["level"])
    rows = grouped(rows, keys, sums)
    if size(rows) <= most_steps:
        return rows

    # Two neighbours fall together once the highest bit in which they differ is shifted out.
    sketch, examples = groups([rows[name] for name in keys[:-2]])
    steps, are_neighbours = rows["step"], sketch[1:] == sketch[:-1]
    differences = (steps[1:] ^ steps[:-1])[are_neighbours]
    bits = np.where(differences < 0, _LEVELS - 1, np.frexp(differences)[1])
    places = sketch[1:][are_neighbours] * _LEVELS + bits
    vanishing = np.bincount(places, minlength=len(examples) * _LEVELS).reshape(-1, _LEVELS)
    left = np.bincount(sketch)[:, None] - vanishing.cumsum(axis=1)
    shifts = (left <= most_steps).argmax(axis=1)
    return grouped(_coarsened(rows, shifts[sketch]), keys, sums) if shifts.any() else rows


def capped(table: HistoryTable, rows: Sums, most_steps: int) -> Sums:
    """In a bucket with too many rows, the smallest give up one detail after another."""
    most = _most_rows(rows, most_steps)
    details, nameless = (_DETAILS_OF_PERIODS, CROWDED) if table in FOR_PERIODS else (_DETAILS, 0)
    for detail in details:
        if detail not in rows or size(rows) <= most:
            continue
        order = np.lexsort((-rows["count"], rows["bucket"]))
        first = rows["bucket"].searchsorted(rows["bucket"], "left")
        last = rows["bucket"].searchsorted(rows["bucket"], "right")
        rank = np.arange(size(rows)) - first
        is_spare = np.zeros(size(rows), bool)
        is_spare[order] = (last - first > most) & (rank >= most // 2)
        if is_spare.any():
            pooled = np.where(is_spare, NO_SCORE if detail == "bin" else nameless, rows[detail])
            keys, sums = ("bucket", *table.keys), ("count", *table.sums)
            rows = grouped(rows | {detail: pooled}, keys, sums)
    return rows


def without_cancelled(rows: Sums, most_steps: int) -> Sums:
    """Drops the rows whose count is 0, and with them what rounding left of their sums.

    A bucket that may have been capped keeps them. There a take-back can miss the row that it was
    added to and meet its replacement instead, and their sums differ though their counts cancel.
    """
    is_kept = rows["count"] != 0
    buckets = rows["bucket"][~is_kept]
    first, last = (rows["bucket"].searchsorted(buckets, side) for side in ("left", "right"))
    is_kept[~is_kept] = last - first >= _most_rows(rows, most_steps) // 2
    return select(rows, is_kept)


def _most_rows(rows: Sums, most_steps: int) -> int:
    return _SKETCHES_OF_A_BUCKET * most_steps if "step" in rows else ROWS_OF_A_BUCKET


def _coarsened(rows: Sums, shifts: np.typing.NDArray[np.integer]) -> Sums:
    return rows | {"level": rows["level"] + shifts, "step": rows["step"] >> shifts}
