"""What the join emits. It knows no metric."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from evald.decode.columns import Rows

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Pairings:
    """Predictions beside their outcomes, in the order in which they happened."""

    now: Ints
    identity: Ints  # half of the id's digest
    sign: Ints  # -1 takes back
    rows: Rows  # of `Layout.pair`


@dataclass(frozen=True)
class Orphans:
    """Outcomes that found no prediction."""

    now: Ints
    arrival: Ints
    sign: Ints  # 1 when it arrives; -1 if its prediction comes after all, or it is superseded


@dataclass(frozen=True)
class Changes:
    clock: int
    predicted: Rows
    names: Mapping[int, str]  # the text of their versions' and slices' digests
    paired: Pairings
    expired: Pairings  # each with the outcome that stood at its deadline, or NO_OUTCOME
    outcomes: Ints  # the arrivals of those that were news
    orphans: Orphans
    conflicts: Ints  # the arrivals of the predictions that were dismissed as such
    fates: Counter[tuple[str, str]]  # by stream; the fates that the rows above do not show


@dataclass
class Journal:
    """Changes as they are made. Each names the step that made it, which gives its time and id."""

    step: int = 0
    predicted: list[bytes] = field(default_factory=list)
    paired: list[bytes] = field(default_factory=list)
    paired_steps: list[int] = field(default_factory=list)  # ~step for a take-back
    expired: list[bytes] = field(default_factory=list)
    expired_steps: list[int] = field(default_factory=list)
    orphans: list[tuple[int, int, int]] = field(default_factory=list)  # step, arrival, sign
    dismissed_steps: list[int] = field(default_factory=list)  # of outcomes
    conflict_steps: list[int] = field(default_factory=list)
    fates: Counter[tuple[str, str]] = field(default_factory=Counter)

    def pair(self, prediction: bytes, outcome: bytes) -> None:
        self.paired.append(prediction + outcome)
        self.paired_steps.append(self.step)

    def take_back(self, prediction: bytes, outcome: bytes) -> None:
        self.paired.append(prediction + outcome)
        self.paired_steps.append(~self.step)

    def expire(self, prediction: bytes, outcome: bytes) -> None:
        self.expired.append(prediction + outcome)
        self.expired_steps.append(self.step)

    def orphan(self, arrival: int, sign: int) -> None:
        self.orphans.append((self.step, arrival, sign))

    def count(self, stream: str, fate: str) -> None:
        self.fates[stream, fate] += 1

    def dismiss(self, stream: str, fate: str) -> None:
        """This step's event changes nothing."""
        self.count(stream, fate)
        if stream == "outcomes":
            self.dismissed_steps.append(self.step)
