"""The samples of every window. One is worked out again only when its summary has changed."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evald.config.monitor import Monitor
from evald.config.windows import Window
from evald.gauges import catalog, labelling
from evald.gauges.advice import threshold_advice
from evald.gauges.contradictions import against_decisions, against_labels
from evald.gauges.outlook import Outlook
from evald.gauges.paid import paid
from evald.gauges.quality import cost_bounds, quality
from evald.gauges.slices import slice_predictions, slice_ranking, slices
from evald.snapshot import Sample
from evald.summaries.cells import CellSums
from evald.summaries.names import POOL
from evald.summaries.scorecard import Scorecard
from evald.summaries.summaries import Summaries
from evald.summaries.windows.grid import WindowGrid

_Reader = Callable[[Window, list[int]], Iterable[Sample]]


class WindowGauges:
    def __init__(self, summaries: Summaries, monitor: Monitor) -> None:
        self._summaries = summaries
        self._monitor = monitor
        self._outlook = Outlook(summaries, monitor)
        self._last_read: dict[tuple[int, str, str], tuple[object, list[Sample]]] = {}

    def samples(self, troubled_since: int | None) -> Iterator[Sample]:
        """`troubled_since` is the onset of the earliest incident that is open."""
        kept = self._summaries
        with_pairs = kept.scorecards.occupied() | kept.activity.active()
        with_predictions = kept.volumes.occupied()
        yield from self._read(kept.scorecards, with_pairs, self._scorecards)
        yield from self._advice(with_pairs, troubled_since)
        if self._monitor.metrics.intervals:
            learned = self._outlook.learned
            yield from self._read(kept.scorecards, with_pairs, self._bounds, lambda _: learned)
        yield from self._outlook.samples(
            set(map(kept.versions.name, with_pairs | with_predictions))
        )
        yield from self._read(kept.volumes, with_predictions, self._volumes)
        yield from self._read(kept.delays, {POOL}, self._delays)
        yield from self._read(kept.reports, {POOL}, self._reports)
        for grids, gauges in [
            (kept.slices, slices),
            (kept.slice_volumes, slice_predictions),
            (kept.slice_ranks, slice_ranking),
        ]:
            for column, grid in enumerate(grids):
                yield from self._slices(grid, column, gauges)
        for version in sorted(with_pairs | with_predictions):
            is_shadow = kept.activity.is_shadow.get(version, False)
            yield catalog.VERSION_SHADOW.sample(is_shadow, kept.versions.name(version))
        if self._has_threshold():
            yield catalog.THRESHOLD.sample(self._monitor.threshold)

    def _read(
        self,
        grid: WindowGrid[Any],
        shown: set[int],
        reader: _Reader,
        also: Callable[[Window], object] = lambda _: None,
    ) -> Iterator[Sample]:
        """`also` gives whatever else the samples depend on."""
        versions = sorted(shown)
        for window in grid.windows:
            key = (id(grid), reader.__name__, window.name)
            state = (
                [(version, grid.at(version, window).revision) for version in versions],
                also(window),
            )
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
        everything = Scorecard(monitor, names).cells.merge(*(t.cells for t in totals.values()))
        yield from paid(everything.table(), window, monitor)

    def _advice(self, shown: set[int], troubled_since: int | None) -> Iterator[Sample]:
        kept, monitor = self._summaries, self._monitor
        if monitor.positive_index is None or not monitor.metrics.thresholds:
            return

        def conditions(window: Window) -> tuple[bool, bool]:
            is_calm = troubled_since is None or troubled_since > kept.clock - window.delay
            return self._outlook.is_mature(window), is_calm

        def advice(window: Window, versions: list[int]) -> Iterator[Sample]:
            is_mature, is_calm = conditions(window)
            for version, place in self._whole(window, versions) if is_mature else ():
                yield from threshold_advice(
                    kept.scorecards.at(version, window), monitor, place, is_calm
                )

        yield from self._read(kept.scorecards, shown, advice, conditions)

    def _bounds(self, window: Window, versions: list[int]) -> Iterator[Sample]:
        for version, place in self._whole(window, versions):
            confusion = self._summaries.scorecards.at(version, window).total().evaluation.confusion
            yield from cost_bounds(
                confusion, self._outlook.learned.loss_sizes, self._monitor, place
            )

    def _whole(self, window: Window, versions: list[int]) -> Iterator[tuple[int, tuple[str, str]]]:
        """The versions that have pairs and no hidden decision, with their labels."""
        for version in versions:
            total = self._summaries.scorecards.at(version, window).total()
            if total.count and not total.cells.table().hidden_decisions(self._monitor, window):
                yield version, (self._summaries.versions.name(version), window.name)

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

    def _slices(
        self, grid: WindowGrid[CellSums], column: int, gauges: Callable[..., Iterator[Sample]]
    ) -> Iterator[Sample]:
        kept, values = self._summaries, self._summaries.slice_values[column]

        def read(window: Window, versions: list[int]) -> Iterator[Sample]:
            for version in versions:
                cells = grid.at(version, window).total().table()
                place = (kept.versions.name(version), window.name, self._monitor.slices[column])
                yield from gauges(cells, values, self._monitor, window, place)

        return self._read(grid, grid.occupied(), read, lambda _: values.names)

    def _has_threshold(self) -> bool:
        """The default means nothing where every prediction states its decision."""
        if self._monitor.positive_index is None:
            return False
        return "threshold" in self._monitor.model_fields_set or any(
            any(self._read(grid, grid.occupied(), self._implying(grid)))
            for grid in (self._summaries.scorecards, self._summaries.volumes)
        )

    def _implying(self, grid: WindowGrid[Any]) -> _Reader:
        def threshold(window: Window, versions: list[int]) -> Iterator[Sample]:
            totals = (grid.at(version, window).total() for version in versions)
            if any(total.agreement.stated < total.count for total in totals):
                yield catalog.THRESHOLD.sample(self._monitor.threshold)

        return threshold
