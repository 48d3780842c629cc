"""How long labels take, over all versions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from evald.config import windows as config
from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.times import MILLISECOND, NO_TIME, SECOND
from evald.views import catalog
from evald.views.facts import Facts, Ints, Paired
from evald.views.names import POOL
from evald.views.view import Setting
from evald.views.windows.grid import Grid
from evald.views.windows.grid_view import GridView

_PERCENTILES = (50, 90, 99)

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


class Delays(GridView[DelayHistogram]):
    def __init__(self, setting: Setting, shelf: Shelf) -> None:
        windows = [window for window in setting.monitor.windows if window.pairs is None]
        super().__init__(Grid(windows, setting, DelayHistogram, shelf))

    def apply(self, facts: Facts) -> None:
        timed = facts.reports.where(facts.reports.arrival != NO_TIME)
        self.grid.apply(replace(timed, version=np.full(len(timed), POOL)), facts.clock)

    def _read(self, window: config.Window, versions: list[int]) -> Iterator[Sample]:
        delays = self.grid.at(POOL, window).total()
        for percentile in _PERCENTILES if delays.count > 0 else ():
            seconds = delays.percentile_seconds(percentile)
            yield catalog.LABEL_DELAY.sample(seconds, window.name, str(percentile))


def _histogram(rows: Paired) -> Ints:
    bins = np.rint(np.log1p((rows.date - rows.arrival) / MILLISECOND) * _BINS_PER_E_FOLD)
    return np.bincount(bins.astype(np.int64), minlength=_BINS)
