"""How a held event is laid out in bytes.

The join moves rows about as opaque bytes and reads only their first few fields. NumPy reads the
same bytes as columns, a whole batch at a time, so hardly any row is unpacked in Python. A row opens
with a byte that says what it is: a `Tag`, or else the number of a prediction's layout.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from evald.config.monitor import Monitor
from evald.decode.columns import NO_LABEL, Rows
from evald.errors import EvaldError
from evald.join.origins import OriginTable
from evald.state.keyspace import Keyspace
from evald.times import NO_TIME


class Served(IntEnum):
    """What was really done with an id. Of all its predictions, the highest rank decides."""

    UNKNOWN = 0  # only shadows have spoken
    OBSERVED = 1
    UNOBSERVED = 2
    HOLDOUT = 3


class Tag(IntEnum):
    NEXT_OCCASION = 251
    CONTESTED = 252
    JUDGED = 253  # the version and time of a prediction that has gone, while its label stays
    HEARD = 254  # an outcome, whether or not it stands
    OUTCOME = 255


_HEAD = np.dtype(
    [
        ("layout", "u1"),
        ("version", "<u8"),
        ("origin", "<u2"),  # a code of the OriginTable
        ("position", ">i8"),  # its varying bytes then adjoin the arrival's, which compresses better
        ("arrival", "<i8"),
        ("age", "<i8"),  # arrival less time, which compresses better than the time
        ("served", [("rank", "u1"), ("version", "<u8"), ("decision", "<i2"), ("weight", "<f8")]),
        ("has_time", "?"),
        ("shadow", "?"),
        ("in_sample", "?"),
        ("positional", "?"),
        ("implied", "?"),
        ("label", "<i2"),  # of the prediction's own record
        ("decision", "<i2"),
        ("weight", "<f8"),
        ("has_amount", "?"),
        ("amount", "<f8"),
    ]
)


def _bytes_of(field: str) -> slice:
    sizes = [_HEAD[name].itemsize for name in takewhile(field.__ne__, _HEAD.names or ())]
    return slice(sum(sizes), sum(sizes) + _HEAD[field].itemsize)


VERSION, SERVED, DECISION = map(_bytes_of, ("version", "served", "decision"))
HAS_TIME, SHADOW, IMPLIED = (_bytes_of(flag).start for flag in ("has_time", "shadow", "implied"))
_ARRIVAL, _AGE = _bytes_of("arrival"), _bytes_of("age")

HELD_OUTCOME = np.dtype(
    [
        ("tag", "u1"),
        ("arrival", "<i8"),
        ("time", "<i8"),
        ("waiting", "?"),
        ("label", "<i2"),
        ("weight", "<f8"),
        ("has_amount", "?"),
        ("amount", "<f8"),
    ]
)
_OUTCOME_STRUCT = struct.Struct("<Bqq?hd?d")
JUDGED = struct.Struct("<B8sq")
# All that is left of a pair whose prediction has gone: its outcome, and a JUDGED row.
SPENT = np.dtype([("outcome", HELD_OUTCOME), ("tag", "u1"), ("version", "<u8"), ("time", "<i8")])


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
        return cls._make(_OUTCOME_STRUCT.unpack(row)[1:])

    def pack(self, tag: Tag = Tag.OUTCOME) -> bytes:
        return _OUTCOME_STRUCT.pack(tag, *self)

    @property
    def claim(self) -> tuple[int, float, bool, float]:
        return self.label, self.weight, self.has_amount, self.amount


# Stands beside a prediction that expires alone: it is the one that is still `waiting`.
NO_OUTCOME = Outcome(NO_TIME, NO_TIME, True, NO_LABEL, 1.0, False, 0.0).pack()


def arrival_of(prediction: bytes) -> int:
    return int.from_bytes(prediction[_ARRIVAL], "little", signed=True)


def time_of(prediction: bytes) -> int:
    return arrival_of(prediction) - int.from_bytes(prediction[_AGE], "little", signed=True)


def slice_column(dimension: str) -> str:
    return f"slice:{dimension}"


class Layout:
    """The row of a held prediction, under today's config.

    Editing `slices` changes the row. The columns of every layout are stored by name, so an older
    row is brought up to date when it is next read.
    """

    def __init__(self, monitor: Monitor, keyspace: Keyspace) -> None:
        known: list[list[str]] = keyspace.get("layouts", [])
        if monitor.slices not in known:
            if len(known) == min(Tag):
                raise EvaldError(f"`slices` has had {len(known)} forms: go back to one of them")
            known.append(monitor.slices)
            keyspace.put("layouts", known)
        self.origins = OriginTable(keyspace)
        self.dtypes = [_dtype(monitor.score_columns, dimensions) for dimensions in known]
        self.number = known.index(monitor.slices)
        self.prediction = self.dtypes[self.number]
        self.pair = np.dtype([("prediction", self.prediction), ("outcome", HELD_OUTCOME)])
        # The weight, the amount and the scores.
        self.figures = slice(DECISION.stop, _HEAD.itemsize + 8 * monitor.score_columns)
        self._sizes = {number: dtype.itemsize for number, dtype in enumerate(self.dtypes)} | {
            Tag.NEXT_OCCASION: 1,
            Tag.CONTESTED: 1,
            Tag.JUDGED: JUDGED.size,
            Tag.HEARD: HELD_OUTCOME.itemsize,
            Tag.OUTCOME: HELD_OUTCOME.itemsize,
        }

    def split(self, stored: bytes) -> Iterator[bytes]:
        """Its rows, with the predictions in today's layout."""
        start = 0
        while start < len(stored):
            row = stored[start : start + self._sizes[stored[start]]]
            start += len(row)
            is_outdated = row[0] < len(self.dtypes) and row[0] != self.number
            yield self._upgraded(row) if is_outdated else row

    def _upgraded(self, row: bytes) -> bytes:
        old: Rows = np.frombuffer(row, self.dtypes[row[0]])
        new = np.zeros(1, self.prediction)  # a new dimension starts in the pool
        for name in set(old.dtype.names or ()) & set(self.prediction.names or ()):
            new[name] = old[name]
        new["layout"] = self.number
        return new.tobytes()


def _dtype(score_columns: int, dimensions: list[str]) -> np.dtype[np.void]:
    slices = [(slice_column(dimension), "<u8") for dimension in dimensions]
    return np.dtype([*_HEAD.descr, ("scores", "<f8", (score_columns,)), *slices])
