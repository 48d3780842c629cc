"""The samples of every window. One is worked out again only when its summary has changed."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from evald.config.monitor import Monitor
from evald.config.windows import Window
from evald.gauges import catalog, labelling
from evald.gauges.advice import threshold_advice
from evald.gauges.contradictions import against_decisions, against_labels
from evald.gauges.quality import quality
from evald.gauges.slices import slices
from evald.gauges.versions import differences, paid
from evald.snapshot import Sample
from evald.summaries.names import POOL
from evald.summaries.scorecard import Scorecard
from evald.summaries.summaries import Summaries
from evald.summaries.windows.grid import WindowGrid

_Reader = Callable[[Window, list[int]], Iterable[Sample]]


class WindowGauges:
    def __init__(self, summaries: Summaries, monitor: Monitor) -> None:
        self._summaries = summaries
        self._monitor = monitor
        self._last_read: dict[tuple[int, str], tuple[object, list[Sample]]] = {}

    def samples(self) -> Iterator[Sample]:
        kept = self._summaries
        judged, made = kept.scorecards.occupied() | kept.activity.active(), kept.volumes.occupied()
        yield from self._read(kept.scorecards, judged, self._scorecards)
        yield from self._read(kept.volumes, made, self._volumes)
        yield from self._read(kept.delays, {POOL}, self._delays)
        yield from self._read(kept.reports, {POOL}, self._reports)
        for column, grid in enumerate(kept.slices):
            names = kept.slice_values[column].names
            yield from self._read(grid, grid.occupied(), partial(self._slices, column), names)
        for version in sorted(judged | made):
            is_shadow = kept.activity.is_shadow.get(version, False)
            yield catalog.VERSION_SHADOW.sample(is_shadow, kept.versions.name(version))
        if self._has_threshold():
            yield catalog.THRESHOLD.sample(self._monitor.threshold)

    def _read(
        self, grid: WindowGrid[Any], shown: set[int], reader: _Reader, also: object = None
    ) -> Iterator[Sample]:
        versions = sorted(shown)
        for window in grid.windows:
            key = (id(grid), window.name)
            state = ([(version, grid.at(version, window).revision) for version in versions], also)
            if self._last_read.get(key, (None,))[0] != state:
                self._last_read[key] = (state, list(reader(window, versions)))
            yield from self._last_read[key][1]

    def _scorecards(self, window: Window, versions: list[int]) -> Iterator[Sample]:
        monitor, names, grid = self._monitor, self._summaries.versions, self._summaries.scorecards
        totals = {version: grid.at(version, window).total() for version in versions}
        cells = {version: total.cells.table() for version, total in totals.items()}
        for version, total in totals.items():
            place = (names.name(version), window.name)
            hidden = cells[version].hidden_decisions(monitor, window)
            if reason := against_decisions(total.agreement, monitor) or against_labels(
                total.agreement, total.evaluation, monitor
            ):
                yield catalog.SCORES_CONTRADICTED.sample(1, *place, reason)
            yield from quality(total.evaluation, cells[version], hidden, monitor, place)
            if total.count and not hidden:
                yield from threshold_advice(grid.at(version, window), monitor, place)
        everything = Scorecard.empty(monitor, names).cells.merge(
            *(t.cells for t in totals.values())
        )
        yield from paid(everything.table(), window, monitor)
        yield from differences(cells, window, monitor, names)

    def _volumes(self, window: Window, versions: list[int]) -> Iterator[Sample]:
        for version in versions:
            volume = self._summaries.volumes.at(version, window).total()
            place = (self._summaries.versions.name(version), window.name)
            yield from labelling.predictions(volume, self._monitor, place)

    def _delays(self, window: Window, _: list[int]) -> Iterator[Sample]:
        return labelling.label_delays(self._summaries.delays.at(POOL, window).total(), window.name)

    def _reports(self, window: Window, _: list[int]) -> Iterator[Sample]:
        cells = self._summaries.reports.at(POOL, window).total()
        return labelling.reports(cells, self._monitor, window.name)

    def _slices(self, column: int, window: Window, versions: list[int]) -> Iterator[Sample]:
        kept = self._summaries
        for version in versions:
            cells = kept.slices[column].at(version, window).total().table()
            place = (kept.versions.name(version), window.name, self._monitor.slices[column])
            yield from slices(cells, kept.slice_values[column], self._monitor, window, place)

    def _has_threshold(self) -> bool:
        """The default means nothing where every prediction states its decision."""
        grids: list[WindowGrid[Any]] = [self._summaries.volumes, self._summaries.scorecards]
        totals = (g.at(v, w).total() for g in grids for v in g.occupied() for w in g.windows)
        return self._monitor.positive_index is not None and (
            "threshold" in self._monitor.model_fields_set
            or any(total.agreement.stated < total.count for total in totals)
        )
