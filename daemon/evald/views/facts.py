"""What a view is told: the join's changes, in the terms of the monitor's config."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evald.join.changes import Orphans as Orphans

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

UNNAMED = 2**32 - 1  # as `served_by`: another version, which is pooled


class Sight(IntEnum):
    """Whether what was really done with an id lets its truth be seen."""

    OBSERVED = 0
    CENSORED = 1  # an `unobserved` decision: any label that it has is not to be used
    HOLDOUT = 2  # one let through at random, whose weight stands for the censored


@dataclass(frozen=True)
class Predicted:
    """Predictions, as parallel columns in the order in which they happened."""

    now: Ints  # the clock when this happened; it never goes back
    arrival: Ints  # of the prediction
    time: Ints  # of the prediction; never later than its arrival
    version: Ints  # a code from the table of versions
    shadow: Bools
    served_decision: Ints  # what was really done with the id, or -1 if that is not known
    served_by: Ints  # the code of the version that did it, if that is another; else 0 or UNNAMED
    sight: Ints
    decision: Ints
    implied: Bools  # by the scores, as no decision was given
    positional: Bools  # the scores came as a list
    scores: Floats  # (rows, score columns); NaN where none was given
    weight: Floats
    amount: Floats  # 0 where none was given
    slices: Ints  # (rows, dimensions), as codes that the table of each has or once had

    @property
    def is_served(self) -> Bools:
        """An id is paid for once: of several that are not marked as shadows, one is served."""
        return np.asarray(~self.shadow & (self.served_by == 0))

    def __len__(self) -> int:
        return len(self.now)

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def where(self, wanted: Bools) -> Self:
        return self if wanted.all() else self[np.flatnonzero(wanted)]

    def grouped(self, keys: Ints) -> Iterator[tuple[int, Self]]:
        """The rows of each key, still in order."""
        if len(keys) and keys.min() == keys.max():
            yield int(keys[0]), self
        elif len(keys):
            order = np.argsort(keys, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
                yield int(keys[rows[0]]), self[rows]

    @classmethod
    def in_order(cls, parts: Sequence[Self]) -> Self:
        """Several batches as one, by `now`. On a tie the earlier part goes first."""
        names = vars(parts[0])
        whole = cls(**{name: np.concatenate([vars(p)[name] for p in parts]) for name in names})
        return whole[np.argsort(whole.now, kind="stable")]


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
class Facts:
    """One batch. In-sample predictions and withdrawn labels are already left out."""

    clock: int  # after the batch
    predictions: Predicted
    reports: Paired  # labels as they come; never censored
    pairs: (
        Paired  # what windows judge: the reports and the censored or, with a default, the settled
    )
    outcomes: Ints  # the arrivals of outcomes that were news: not repeated, stale or ignored
    orphans: Orphans
    conflicts: Ints  # their arrivals
