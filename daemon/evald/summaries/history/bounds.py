"""What keeps a bucket small. Both ways lose detail, and neither changes a total."""

import numpy as np

from evald.join.changes import Ints
from evald.summaries.history.scales import NO_SCORE
from evald.summaries.history.sums import Sums, grouped, groups, select, size
from evald.summaries.history.tables import FOR_PERIODS, HistoryTable

ROWS_OF_A_BUCKET = 4096
CROWDED = 1  # in the tables for periods, the digest of a name that a full bucket gave up
_SKETCHES_OF_A_BUCKET = 32
_DETAILS = ("value", "octave", "bin", "version")  # in the order in which they are given up
_DETAILS_OF_PERIODS = ("version", "value")
_LEVELS = 64
_STEP_BITS = 41  # with its sign: the greatest spread is that of the greatest float, 710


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
    if (is_crowded := np.bincount(sketch) > most_steps).any():
        shifts = np.zeros(len(is_crowded), np.int64)
        crowded = select({"sketch": sketch, "step": rows["step"]}, is_crowded[sketch])
        numbers = (is_crowded.cumsum() - 1)[crowded["sketch"]]
        shifts[is_crowded] = _shifts(numbers, crowded["step"], most_steps)
        rows = _coarsened(rows, shifts[sketch])
    return grouped(rows, keys, sums)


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
    if (is_kept := rows["count"] != 0).all():
        return rows
    buckets = rows["bucket"][~is_kept]
    first, last = (rows["bucket"].searchsorted(buckets, side) for side in ("left", "right"))
    is_kept[~is_kept] = last - first >= _most_rows(rows, most_steps) // 2
    return select(rows, is_kept)


def _most_rows(rows: Sums, most_steps: int) -> int:
    return _SKETCHES_OF_A_BUCKET * most_steps if "step" in rows else ROWS_OF_A_BUCKET


def _shifts(sketch: Ints, steps: Ints, most_steps: int) -> Ints:
    """For each sketch, the fewest bits to shift out of its steps so that enough fall together.

    Two neighbours do once the highest bit in which they differ has gone.
    """
    ordered = np.sort((sketch << _STEP_BITS) + (steps + 2 ** (_STEP_BITS - 1)))
    # The first of a sketch differs in a higher bit than any step has, so it is always left.
    bits = np.frexp(ordered ^ np.append(2**62, ordered[:-1]))[1]
    places = (ordered >> _STEP_BITS) * _LEVELS + np.minimum(bits, _LEVELS - 1)
    vanishing = np.bincount(places, minlength=(sketch.max() + 1) * _LEVELS).reshape(-1, _LEVELS)
    left = vanishing.sum(axis=1, keepdims=True) - vanishing.cumsum(axis=1)
    return np.asarray((left <= most_steps).argmax(axis=1))


def _coarsened(rows: Sums, shifts: np.typing.NDArray[np.integer]) -> Sums:
    return rows | {"level": rows["level"] + shifts, "step": rows["step"] >> shifts}
