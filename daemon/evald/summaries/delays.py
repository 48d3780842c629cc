"""How long labels take."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from evald.join.changes import Ints, Paired
from evald.times import MILLISECOND, SECOND

# Bins are 5% wide, from a millisecond to the greatest delay that an integer holds.
_BINS_PER_E_FOLD = 20
_BINS = 740


class DelayHistogram:
    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)

    @property
    def count(self) -> int:
        return int(self._counts.sum())

    def add(self, rows: Paired) -> None:
        self._counts += _histogram(rows)

    def take_back(self, rows: Paired) -> None:
        self._counts -= _histogram(rows)

    def merge(self, *others: Self) -> Self:
        merged = type(self)()
        merged._counts = sum((other._counts for other in others), self._counts.copy())
        return merged

    def compact(self) -> None:
        pass

    def to_columns(self) -> Mapping[str, Any]:
        bins = np.flatnonzero(self._counts)
        return {"bins": bins, "counts": self._counts[bins]}

    def restore(self, columns: Mapping[str, Any]) -> None:
        self._counts[columns["bins"]] = columns["counts"]

    def percentile_seconds(self, percentile: int) -> float:
        reached = np.searchsorted(np.cumsum(self._counts) * 100, percentile * self.count)
        return float(f"{np.expm1(reached / _BINS_PER_E_FOLD) * MILLISECOND / SECOND:.3g}")


def _histogram(rows: Paired) -> Ints:
    bins = np.rint(np.log1p((rows.date - rows.arrival) / MILLISECOND) * _BINS_PER_E_FOLD)
    return np.bincount(bins.astype(np.int64), minlength=_BINS)
