"""One monitor, from decoded events to a snapshot. `run`, `replay` and `demo` all drive this."""

from collections.abc import Callable
from itertools import chain

import numpy as np

from evald import limits
from evald.config.monitor import Monitor
from evald.decode.columns import Events
from evald.join.join import Join
from evald.join.rows import slice_column
from evald.migration import migrate
from evald.snapshot import MonitorSnapshot
from evald.state.meaning import keep_meaning
from evald.state.shelf import Shelf
from evald.times import DAY, MINUTE, NO_TIME, SECOND
from evald.views import catalog
from evald.views.conflicts import Conflicts
from evald.views.delays import Delays
from evald.views.detectors import detectors
from evald.views.judge import admit_names, judge
from evald.views.label_bias import LabelBias
from evald.views.ledger import Ledger
from evald.views.names import NameTable
from evald.views.observed import Observed
from evald.views.scorecards.view import Scorecards
from evald.views.slices import Slices
from evald.views.view import Setting, View
from evald.views.volumes import Volumes
from evald.views.windows.grid_view import GridView
from evald.views.withholding import trustworthy
from metrics_core import CostMatrix


def monitor_shelf(root: Shelf, name: str) -> Shelf:
    return root.under("monitor").under(name)


class Pipeline:
    def __init__(self, name: str, monitor: Monitor, root: Shelf) -> None:
        self.name = name
        self.shelf = shelf = monitor_shelf(root, name)
        keep_meaning(name, monitor, shelf)
        migrate(name, monitor, shelf)
        self._join = Join(monitor, shelf.under("join"))
        versions, *slices = self._names = _name_tables(monitor, shelf.under("names"))
        self._setting = setting = Setting(monitor, _costs(monitor), versions, slices, self.clock)
        self._ledger = Ledger(setting, shelf.under("ledger"))
        self.scorecards = Scorecards(
            setting, shelf.under("scorecards"), self._ledger.active_versions
        )
        self._volumes = Volumes(setting, shelf.under("volumes"))
        self._views: list[View] = [
            self.scorecards,
            self._volumes,
            Delays(setting, shelf.under("delays")),
            Observed(setting, shelf.under("observed"), self.scorecards.grid),
            Conflicts(monitor, shelf.under("conflicts")),
            LabelBias(setting, shelf.under("label_bias")),
            *_slices(setting, shelf.under("slices")),
            *detectors(setting, shelf.under("detectors")),
        ]
        self.apply(Events.none(monitor), self.clock, watermark=self.watermark)

    @property
    def clock(self) -> int:
        return self._join.clock

    @property
    def watermark(self) -> int:
        return self._join.watermark

    def apply(
        self,
        events: Events,
        clock: int,
        pause: Callable[[], None] | None = None,
        watermark: int | None = None,
    ) -> None:
        """Takes all the events that arrived up to the clock. Waits end by the watermark, if given.

        Long work is cut into strides, and after each `pause` may take a checkpoint.
        """
        self._ledger.read(events, self.clock)
        for changes in self._join.apply(events, clock, clock if watermark is None else watermark):
            admit_names(changes, self._setting)
            self._ledger.record(changes)
            facts = judge(changes, self._setting)
            for view in self._views:
                view.apply(facts)
                view.advance(facts.clock)
            if pause and self._join.is_in_mid_leap:
                pause()
        for view in self._views:
            view.advance(self.clock)

    def look_ahead(self, clock: int) -> None:
        """The next snapshot is at this clock, so windows can pass over what will have left them."""
        for view in self._views:
            if isinstance(view, GridView):
                view.advance(clock)

    def interrupt(self, lost_records: int, clock: int) -> None:
        """Some records were gone before they could be read, all from before this clock."""
        self._ledger.lose(lost_records)
        for view in self._views:
            view.interrupt(clock)

    def snapshot(self) -> MonitorSnapshot:
        versions = self.scorecards.versions() | self._volumes.versions()
        samples = [*chain(*(view.snapshot() for view in self._views))]
        samples += self._ledger.snapshot(versions)
        if self.clock != NO_TIME:
            samples.append(catalog.CLOCK.sample(self.clock / SECOND))
        if wait := self._setting.monitor.wait:
            samples.append(catalog.WAIT.sample(wait / SECOND))
        if self._has_threshold():
            samples.append(catalog.THRESHOLD.sample(self._setting.monitor.threshold))
        return MonitorSnapshot(
            self.name, self.clock, trustworthy(samples), list(self._ledger.rejections)
        )

    def save(self) -> None:
        self._join.save()
        self._ledger.save()
        for table in self._names:
            table.save()
        for view in self._views:
            view.save()

    def _has_threshold(self) -> bool:
        """The default means nothing where every prediction states its decision."""
        monitor = self._setting.monitor
        totals = (
            grid.at(version, window).total()
            for grid in (self._volumes.grid, self.scorecards.grid)
            for version in grid.occupied()
            for window in grid.windows
        )
        return monitor.positive_index is not None and (
            "threshold" in monitor.model_fields_set
            or any(total.agreement.stated < total.count for total in totals)
        )


def _name_tables(monitor: Monitor, shelf: Shelf) -> list[NameTable]:
    versions = NameTable(shelf.under("versions"), limits.VERSIONS, MINUTE, monitor.wait)
    # A value that came and went by the minute would show only part of its events.
    return [versions] + [
        NameTable(shelf.under(slice_column(name)), limits.SLICE_VALUES, DAY, monitor.wait)
        for name in monitor.slices
    ]


def _costs(monitor: Monitor) -> CostMatrix:
    fixed = 1 - np.eye(len(monitor.classes), len(monitor.all_decisions))
    per_amount = np.zeros_like(fixed)
    for place, cell in monitor.listed_costs.items():
        fixed[place], per_amount[place] = cell.fixed, cell.per_amount
    return CostMatrix(fixed, per_amount)


def _slices(setting: Setting, shelf: Shelf) -> list[Slices]:
    # Hex, as a dimension's name may hold any character.
    names = [dimension.encode().hex() for dimension in setting.monitor.slices]
    for dropped in set(shelf.get("dimensions", [])) - set(names):
        shelf.under(dropped).clear()
    shelf.put("dimensions", names)
    return [Slices(setting, shelf.under(name), column) for column, name in enumerate(names)]
