"""Decoded events, as plain columns that cross a process boundary at the speed of a copy.

Text never travels in a column. An id is its 128-bit digest, so ids of any length cost the same.
A version, a slice value or an origin is its 64-bit digest. The texts go beside the columns.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from evald.config.monitor import Monitor
from evald.snapshot import Rejection

Rows = NDArray[np.void]

NO_LABEL = -1

OUTCOME = np.dtype(
    [
        ("id", "V16"),
        ("arrival", "<i8"),  # in a file, the `time`, or NO_TIME
        ("time", "<i8"),  # the arrival, where none is given
        ("has_time", "?"),
        ("label", "<i2"),  # an index into the classes; NO_LABEL withdraws
        ("weight", "<f8"),
        ("amount", "<f8"),  # NaN where none is given
        ("corrects_only", "?"),
        ("turn", "<i8"),  # among the events of its instant, where a cluster must keep their order
    ]
)


def prediction_dtype(monitor: Monitor) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("id", "V16"),
            ("arrival", "<i8"),
            ("time", "<i8"),
            ("has_time", "?"),
            ("version", "<u8"),
            ("decision", "<i2"),  # an index into `all_decisions`
            # Two classes: the positive one's score. More: one each. NaN where none is given.
            ("scores", "<f8", (monitor.score_columns,)),
            ("label", "<i2"),  # where the record carries its own, or else NO_LABEL
            ("weight", "<f8"),
            ("amount", "<f8"),
            ("shadow", "?"),
            ("holdout", "?"),
            ("in_sample", "?"),
            ("implied", "?"),  # the decision was not given, and follows from the scores
            ("positional", "?"),  # the scores came as a list, which names no class
            ("origin", "<u8"),
            ("position", "<i8"),  # the record's offset, line, or place in its request
            ("turn", "<i8"),
            ("slices", "<u8", (len(monitor.slices),)),
        ]
    )


def id_digests(texts: Iterable[bytes]) -> NDArray[np.void]:
    """Of ids in UTF-8."""
    return np.fromiter(map(xxh3_128_digest, texts), "V16")


def name_digest(text: str) -> int:
    return xxh3_64_intdigest(text.encode())


@dataclass(frozen=True)
class Events:
    """Rows may come in any order: the engine sorts them by arrival, and keeps ties as they are."""

    predictions: Rows
    outcomes: Rows
    names: dict[int, str] = field(default_factory=dict)
    rejections: list[Rejection] = field(default_factory=list)
    # By stream: records that hold nothing for this source, such as those that `where` passes over.
    skipped: dict[str, int] = field(default_factory=dict)
    mistimed: int = 0  # records whose timestamp was missing or not believed
    origins: dict[int, str] = field(default_factory=dict)
    ids: dict[bytes, str] = field(default_factory=dict)  # only with `show_ids`

    @classmethod
    def none(cls, monitor: Monitor) -> Self:
        return cls(np.empty(0, prediction_dtype(monitor)), np.empty(0, OUTCOME))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        streams = {stream for part in parts for stream in part.skipped}
        return cls(
            joined_rows([part.predictions for part in parts]),
            joined_rows([part.outcomes for part in parts]),
            {digest: name for part in parts for digest, name in part.names.items()},
            [rejection for part in parts for rejection in part.rejections],
            {stream: sum(part.skipped.get(stream, 0) for part in parts) for stream in streams},
            sum(part.mistimed for part in parts),
            {digest: text for part in parts for digest, text in part.origins.items()},
            {digest: text for part in parts for digest, text in part.ids.items()},
        )

    def split(self, clock: int) -> tuple[Self, Self]:
        """Those that arrived by the clock, with all that has no arrival, and the later ones."""
        made, told = self.predictions, self.outcomes
        is_made, is_told = made["arrival"] <= clock, told["arrival"] <= clock
        bare = replace(self, rejections=[], skipped={}, mistimed=0)
        return (
            replace(self, predictions=made[is_made], outcomes=told[is_told]),
            replace(bare, predictions=made[~is_made], outcomes=told[~is_told]),
        )

    @property
    def labelled_ids(self) -> Rows:
        """One for each outcome, and for each prediction that carries its own."""
        own = self.predictions["id"][self.predictions["label"] != NO_LABEL]
        return np.concatenate([self.outcomes["id"], own])

    def __len__(self) -> int:
        return len(self.predictions) + len(self.outcomes)


def joined_rows(parts: list[Rows]) -> Rows:
    """As plain bytes: NumPy would copy them field by field, several times slower."""
    dtype = parts[0].dtype
    return np.concatenate([part.view(f"V{dtype.itemsize}") for part in parts]).view(dtype)


def only_rows(rows: Rows, wanted: NDArray[np.bool_]) -> Rows:
    """No copy is made if all are wanted."""
    is_all = np.count_nonzero(wanted) == len(rows)
    return rows if is_all else rows.take(np.flatnonzero(wanted), axis=0)
