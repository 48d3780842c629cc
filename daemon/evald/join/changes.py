"""What the join emits. It knows no metric, and names versions and slice values by their digests.

So the changes of several joins can be merged in order of time, and added into one set of summaries.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Names = NDArray[Any]  # digests, or in a window the codes that stand for them
Fated = tuple[int, str, str]  # when, the stream, and the fate


class Censoring(IntEnum):
    """Whether what was really done with an id lets its truth be seen."""

    OBSERVED = 0
    CENSORED = 1  # an `unobserved` decision: any label that it has is not to be used
    HOLDOUT = 2  # one let through at random, whose weight stands for the censored


@dataclass(frozen=True)
class Happenings:
    """Parallel columns, in the order in which their rows happened."""

    now: Ints  # the clock when this happened; it never goes back

    def __len__(self) -> int:
        return len(self.now)

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def where(self, wanted: Bools) -> Self:
        return self if wanted.all() else self[np.flatnonzero(wanted)]

    @classmethod
    def in_order(cls, parts: Sequence[Self]) -> Self:
        """Several batches as one, by `now`. On a tie the earlier part goes first."""
        parts = [part for part in parts if len(part)] or parts[:1]
        whole = parts[0]
        if len(parts) > 1:
            whole = cls(**{k: np.concatenate([vars(p)[k] for p in parts]) for k in vars(whole)})
        is_sorted = (whole.now[1:] >= whole.now[:-1]).all()
        return whole if is_sorted else whole[np.argsort(whole.now, kind="stable")]


@dataclass(frozen=True)
class Predicted(Happenings):
    arrival: Ints  # of the prediction
    time: Ints  # of the prediction; never later than its arrival
    version: Names
    shadow: Bools
    served_decision: Ints  # what was really done with the id, or -1 if that is not known
    served_by: Names  # the version that did it, if that is another; else 0
    censoring: Ints
    decision: Ints
    implied: Bools  # by the scores, as no decision was given
    positional: Bools  # the scores came as a list
    scores: Floats  # (rows, score columns); NaN where none was given
    weight: Floats
    amount: Floats  # 0 where none was given
    slices: Names  # (rows, dimensions)

    @property
    def is_served(self) -> Bools:
        """An id is paid for once: of several that are not marked as shadows, one is served."""
        return np.asarray(~self.shadow & (self.served_by == 0))

    @property
    def own_weight(self) -> Floats:
        """Among predictions a holdout stands for itself alone, as the censored are there too."""
        return np.where(self.censoring == Censoring.HOLDOUT, 1.0, self.weight)


@dataclass(frozen=True)
class Paired(Predicted):
    """Predictions with their truth. `weight` and `amount` take in the outcome's."""

    sign: Ints  # 1 adds a pair; -1 takes back one that was added, and repeats it but for `now`
    date: Ints  # when it was completed: the later of its two arrivals, or its deadline
    identity: Ints  # tells it from the other pairs of its version
    actual: Ints  # 0, and meaningless, where censored

    @classmethod
    def unlabelled(cls, predictions: Predicted) -> Self:
        """Predictions in the form that windows take, dated by their arrival."""
        zeros = np.zeros(len(predictions), np.int64)
        return cls(
            **vars(predictions),
            sign=zeros + 1,
            date=predictions.arrival,
            identity=zeros,
            actual=zeros,
        )


@dataclass(frozen=True)
class Traced(Paired):
    """Pairs with the way back to their predictions' records."""

    origin: Names  # the digest of a partition or file, or 0 if that is not known
    position: Ints
    id: NDArray[Any]  # (rows, 1) of text or None; without `show_ids`, (rows, 0)

    def ids(self) -> list[str | None]:
        texts: list[str | None] = self.id[:, 0].tolist()
        return texts


@dataclass(frozen=True)
class Waits(Happenings):
    """Predictions that stop waiting (-1), or that wait again after a take-back (1)."""

    arrival: Ints
    version: Names
    sign: Ints


@dataclass(frozen=True)
class Orphans(Happenings):
    """Outcomes that found no prediction."""

    arrival: Ints
    sign: Ints  # 1 when it arrives; -1 if its prediction comes after all, or it is superseded


@dataclass(frozen=True)
class Changes:
    """One batch. In-sample predictions and withdrawn labels are already left out."""

    clock: int  # after the batch
    names: Mapping[int, str]  # the text of the digests in `predictions`
    counts: Counter[tuple[str, ...]]  # of fates, and the like
    predictions: Predicted
    reports: Paired  # labels as they come; never censored
    pairs: Paired  # what windows judge: reports and the censored or, with a default, the settled
    waits: Waits
    outcomes: Happenings  # those that were news: not repeated, stale or ignored
    orphans: Orphans
    conflicts: Happenings
    # `pairs` again, less the censored. It may hold ids, so it is not among the logged tables.
    traced: Traced | None = None
    # Of each prediction that was not new, and each outcome that made no first pair. Not logged.
    exceptions: Sequence[Fated] = ()
    # For the tables of predictions and pairs: what orders the rows of one instant across joins.
    turns: Mapping[str, Ints] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(map(len, self.tables().values()))

    def tables(self) -> dict[str, Happenings]:
        return {name: vars(self)[name] for name in _TABLE_TYPES}

    @classmethod
    def table_types(cls) -> dict[str, Any]:
        return _TABLE_TYPES

    @classmethod
    def in_order(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        are_reports = all(part.pairs is part.reports for part in parts)  # which spares later work
        tables = {
            name: kind.in_order([vars(part)[name] for part in parts])
            for name, kind in cls.table_types().items()
            if name != "pairs" or not are_reports
        }
        tables.setdefault("pairs", tables["reports"])
        distinct = {id(part.names): part.names for part in parts}.values()
        names = {digest: name for each in distinct for digest, name in each.items()}
        counts = Counter[tuple[str, ...]]()
        for part in parts:
            counts.update(part.counts)
        traced = [part.traced for part in parts if part.traced is not None]
        tables["traced"] = Traced.in_order(traced) if traced else None
        return cls(max(part.clock for part in parts), names, counts, **tables)


_TABLE_TYPES = {each.name: each.type for each in fields(Changes)[3:-3]}
