"""With a default label: the reports of each window, beside those that were to be expected."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.times import NO_TIME
from evald.views.detectors import catalog
from evald.views.detectors.delays import DelayExposure
from evald.views.detectors.spikes import Spikes
from evald.views.facts import Facts
from evald.views.names import POOL
from evald.views.tally import Tally
from evald.views.view import Setting
from evald.views.windows.grid import Grid
from evald.views.windows.sliding import BUCKETS
from metrics_core import cost


class Reports:
    def __init__(
        self, setting: Setting, shelf: Shelf, spikes: Spikes, delays: DelayExposure
    ) -> None:
        self._setting = setting
        self._spikes = spikes
        self._delays = delays
        self._clock = NO_TIME
        windows = [w for w in setting.monitor.windows if w.by == "pair" and w.pairs is None]
        self._grid = Grid(
            windows, setting, lambda: Tally(lambda rows: rows.version, lambda codes: codes), shelf
        )

    def apply(self, facts: Facts) -> None:
        served = facts.reports.where(facts.reports.is_served)
        self._grid.apply(replace(served, version=np.full(len(served), POOL)), facts.clock)

    def advance(self, clock: int) -> None:
        self._clock = clock
        self._grid.advance(clock)

    def interrupt(self, clock: int) -> None: ...

    def snapshot(self) -> Iterator[Sample]:
        for window in self._grid.windows:
            reported = self._grid.at(POOL, window).total().cells().confusion(self._setting.monitor)
            yield catalog.REPORTS.sample(reported.count, window.name)
            yield catalog.REPORT_COST.sample(
                cost.total_cost(reported, self._setting.costs), window.name
            )
            if expected := self._delays.expected(self._start(window.length), self._clock):
                reports, exposure = expected
                yield catalog.EXPECTED_REPORTS.sample(reports, window.name)
                if (usual_cost := self._spikes.usual_cost) is not None:
                    yield catalog.EXPECTED_REPORT_COST.sample(exposure * usual_cost, window.name)

    def save(self) -> None:
        self._grid.save()

    def _start(self, length: int | None) -> int:
        if length is None:
            return NO_TIME
        return (self._clock * BUCKETS // length - BUCKETS + 1) * length // BUCKETS
