"""Confusion sums, kept apart by whatever else tells pairs apart."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from evald.config.monitor import Monitor
from evald.config.windows import Window
from evald.join.changes import Bools, Censoring, Floats, Ints, Paired
from metrics_core import Confusion, Keyed, KeyedSums

# A key's fields. They are stored, so they must stay as they are.
_KEY = (2**32, 2, 4, 256, 128, 256)


@dataclass(frozen=True)
class Cells:
    """`CellSums` as a table, with one row for each combination that it has seen."""

    group: Ints
    shadow: Ints
    censoring: Ints
    served_decision: Ints
    actual: Ints
    decision: Ints
    counts: Ints
    sums: Floats

    def __getitem__(self, rows: Bools) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @property
    def uncensored(self) -> Self:
        return self[self.censoring != Censoring.CENSORED]

    @property
    def censored(self) -> Self:
        return self[self.censoring == Censoring.CENSORED]

    def confusion(self, monitor: Monitor) -> Confusion:
        shape = (len(monitor.classes), len(monitor.all_decisions))
        counts, sums = np.zeros(shape, np.int64), np.zeros((*shape, self.sums.shape[1]))
        judged = self.uncensored
        np.add.at(counts, (judged.actual, judged.decision), judged.counts)
        np.add.at(sums, (judged.actual, judged.decision), judged.sums)
        return Confusion.from_sums(counts, sums)

    def hidden_decisions(self, monitor: Monitor, window: Window) -> set[int]:
        """Decisions whose pairs are short of some that were censored, with no holdout to stand in.

        Any figure that sums over one of them would be confidently wrong.
        """
        missing = set(monitor.unobserved_indexes)
        missing -= set(self.served_decision[self.censoring == Censoring.HOLDOUT].tolist())
        censored = self.censored
        lost = set(censored.decision[np.isin(censored.served_decision, list(missing))].tolist())
        if monitor.default_label is not None and window.pairs is None:
            return lost  # the censored settle with the rest, so this window has all of its own
        if missing and (self.shadow.any() or lost - missing):
            return set(range(len(monitor.all_decisions)))
        return missing


class CellSums:
    def __init__(self, group: Callable[[Paired], Ints], current: Callable[[Ints], Ints]) -> None:
        """`current` gives the groups that any which have since been pooled now count under."""
        self._group = group
        self._current = current
        self._sums = KeyedSums()

    @property
    def count(self) -> int:
        return self._sums.count

    def add(self, rows: Paired) -> None:
        self._sums.add(self._keyed(rows))

    def take_back(self, rows: Paired) -> None:
        group, rest = np.divmod(self._sums.keys, math.prod(_KEY[1:]))
        if not np.array_equal(current := self._current(group), group):
            keys = current * math.prod(_KEY[1:]) + rest
            self._sums.restore(self._sums.to_columns() | {"keys": keys})
        self._sums.take_back(self._keyed(rows))

    def merge(self, *others: Self) -> Self:
        merged = type(self)(self._group, self._current)
        merged._sums = self._sums.merge(*(other._sums for other in others))
        return merged

    def compact(self) -> None:
        pass

    def to_columns(self) -> Mapping[str, Any]:
        return self._sums.to_columns()

    def restore(self, columns: Mapping[str, Any]) -> None:
        self._sums.restore(columns)

    def table(self) -> Cells:
        group, shadow, censoring, served, actual, decision = np.unravel_index(self._sums.keys, _KEY)
        counts, sums = self._sums.counts, self._sums.sums
        return Cells(group, shadow, censoring, served - 1, actual, decision, counts, sums)

    def _keyed(self, rows: Paired) -> Keyed:
        fields = (rows.shadow, rows.censoring, rows.served_decision + 1, rows.actual, rows.decision)
        keys = np.ravel_multi_index((self._group(rows), *fields), _KEY)
        return Keyed(keys, rows.weight, rows.amount)
