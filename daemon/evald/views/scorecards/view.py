"""The view of quality and cost."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from evald.config import windows as config
from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.views import catalog
from evald.views.contradictions import against_decisions, against_labels
from evald.views.facts import Facts
from evald.views.scorecards.advice import threshold_advice
from evald.views.scorecards.quality import quality
from evald.views.scorecards.scorecard import Scorecard
from evald.views.scorecards.versions import differences, paid
from evald.views.view import Setting
from evald.views.windows.grid import Grid
from evald.views.windows.grid_view import GridView


class Scorecards(GridView[Scorecard]):
    def __init__(self, setting: Setting, shelf: Shelf, active: Callable[[], set[int]]) -> None:
        """`active` gives the versions that are shown even while their windows are empty."""
        monitor = setting.monitor
        super().__init__(
            Grid(
                monitor.windows, setting, lambda: Scorecard.empty(monitor, setting.versions), shelf
            )
        )
        self._setting = setting
        self._active = active

    def apply(self, facts: Facts) -> None:
        # Without the slices, stored pairs do not depend on which the config lists.
        self.grid.apply(replace(facts.pairs, slices=facts.pairs.slices[:, :0]), facts.clock)

    def versions(self) -> set[int]:
        return self.grid.occupied() | self._active()

    def _read(self, window: config.Window, versions: list[int]) -> Iterator[Sample]:
        setting = self._setting
        totals = {version: self.grid.at(version, window).total() for version in versions}
        cells = {version: total.tally.cells() for version, total in totals.items()}
        for version, total in totals.items():
            place = (setting.versions.name(version), window.name)
            hidden = cells[version].hidden_decisions(setting.monitor, window)
            reason = against_decisions(total.agreement, setting.monitor) or against_labels(
                total.agreement, total.evaluation, setting.monitor
            )
            if reason:
                yield catalog.SCORES_CONTRADICTED.sample(1, *place, reason)
            yield from quality(total.evaluation, cells[version], hidden, setting, place)
            if total.count and not hidden:
                yield from threshold_advice(self.grid.at(version, window), setting, place)
        everything = Scorecard.empty(setting.monitor, setting.versions).tally.merge(
            *(t.tally for t in totals.values())
        )
        yield from paid(everything.cells(), window, setting)
        yield from differences(cells, window, setting)
