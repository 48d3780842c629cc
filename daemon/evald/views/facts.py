"""What a view is told: the join's changes, in the terms of the monitor's config."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]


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
    version: Ints  # a code from the roster of versions
    shadow: Bools
    sight: Ints
    decision: Ints
    scores: Floats  # (rows, score columns); NaN where none was given
    weight: Floats
    amount: Floats  # 0 where none was given
    slices: Ints  # (rows, dimensions), as codes from the roster of each

    def __len__(self) -> int:
        return len(self.now)

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})


@dataclass(frozen=True)
class Paired(Predicted):
    """Predictions with their truth. `weight` and `amount` take in the outcome's."""

    sign: Ints  # 1 adds a pair; -1 takes back one that was added, and repeats it but for `now`
    date: Ints  # when it was completed: the later of its two arrivals, or its deadline
    identity: Ints  # tells it from the other pairs of its version
    actual: Ints  # 0, and meaningless, where censored
    served_version: Ints  # what was really done with the id; both are -1 if that is not known
    served_decision: Ints


@dataclass(frozen=True)
class Orphans:
    """Outcomes that found no prediction."""

    now: Ints
    arrival: Ints
    sign: Ints  # 1 when it arrives; -1 if its prediction comes after all, or it is superseded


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
