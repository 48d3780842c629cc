"""How a held event is laid out in bytes.

The join moves rows about as opaque bytes and reads only their first few fields. NumPy reads the
same bytes as columns, a whole batch at a time, so no row is ever unpacked in Python.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from evald.config.monitor import Monitor
from evald.decode.columns import NO_LABEL, Rows
from evald.state.shelf import Shelf
from evald.times import NO_TIME


class Served(IntEnum):
    """What was really done with an id. Of all its predictions, the highest rank decides."""

    UNKNOWN = 0  # only shadows have spoken
    OBSERVED = 1
    UNOBSERVED = 2
    HOLDOUT = 3


_HEAD = np.dtype(
    [
        ("layout", "u1"),
        ("version_digest", "<u8"),
        ("arrival", "<i8"),
        ("served", [("rank", "u1"), ("version", "<i4"), ("decision", "<i2"), ("weight", "<f8")]),
    ]
)
VERSION = slice(1, 9)
ARRIVAL = slice(9, 17)
SERVED = slice(17, _HEAD.itemsize)

HELD_OUTCOME = np.dtype(
    [
        ("arrival", "<i8"),
        ("time", "<i8"),
        ("waiting", "?"),
        ("label", "<i2"),
        ("weight", "<f8"),
        ("has_amount", "?"),
        ("amount", "<f8"),
    ]
)
_OUTCOME_STRUCT = struct.Struct("<qq?hd?d")


class Outcome(NamedTuple):
    """One row of HELD_OUTCOME."""

    arrival: int
    time: int
    waiting: bool  # it has yet to label any prediction
    label: int
    weight: float
    has_amount: bool
    amount: float

    @classmethod
    def unpack(cls, row: bytes) -> "Outcome":
        return cls._make(_OUTCOME_STRUCT.unpack(row))

    def pack(self) -> bytes:
        return _OUTCOME_STRUCT.pack(*self)

    @property
    def claim(self) -> tuple[int, float, bool, float]:
        return self.label, self.weight, self.has_amount, self.amount


# Stands beside a prediction that expires alone: it is the one that is still `waiting`.
NO_OUTCOME = Outcome(NO_TIME, NO_TIME, True, NO_LABEL, 1.0, False, 0.0).pack()


def slice_column(dimension: str) -> str:
    return f"slice:{dimension}"


class Layout:
    """The row of a held prediction, under today's config.

    Editing `slices` changes the row. Each row opens with the number of its layout, and the columns
    of every layout are stored by name, so an older row is brought up to date when it is next read.
    """

    def __init__(self, monitor: Monitor, shelf: Shelf) -> None:
        self._score_columns = monitor.score_columns
        known: list[list[str]] = shelf.get("layouts", [])
        if monitor.slices not in known:
            known.append(monitor.slices)
            shelf.put("layouts", known)
        self._dtypes = [self._dtype(dimensions) for dimensions in known]
        self.number = known.index(monitor.slices)
        self.prediction = self._dtypes[self.number]
        self.pair = np.dtype([("prediction", self.prediction), ("outcome", HELD_OUTCOME)])

    @property
    def has_changed(self) -> bool:
        return len(self._dtypes) > 1

    def upgrade(self, entry: bytes) -> bytes:
        """Rows of predictions, and perhaps an outcome after them, in today's layout."""
        if len(entry) <= HELD_OUTCOME.itemsize or entry[0] == self.number:
            return entry
        dtype = self._dtypes[entry[0]]
        old: Rows = np.frombuffer(entry, dtype, count=len(entry) // dtype.itemsize)
        new = np.zeros(len(old), self.prediction)  # a new dimension starts in the pool
        for name in set(dtype.names or ()) & set(self.prediction.names or ()):
            new[name] = old[name]
        new["layout"] = self.number
        return new.tobytes() + entry[old.nbytes :]

    def _dtype(self, dimensions: list[str]) -> np.dtype[np.void]:
        return np.dtype(
            [
                *_HEAD.descr,
                ("version", "<i4"),
                ("age", "<i8"),  # arrival less time, which compresses better than the time
                ("decision", "<i2"),
                ("shadow", "?"),
                ("in_sample", "?"),
                ("weight", "<f8"),
                ("has_amount", "?"),
                ("amount", "<f8"),
                ("scores", "<f8", (self._score_columns,)),
                *((slice_column(dimension), "<i4") for dimension in dimensions),
            ]
        )
