"""One monitor, from decoded events to a snapshot. `run`, `replay` and `demo` all drive this."""

from collections.abc import Callable
from itertools import chain

import numpy as np

from evald.config.monitor import Monitor
from evald.decode.columns import Events
from evald.join.join import Join
from evald.snapshot import MonitorSnapshot
from evald.state.meaning import keep_meaning
from evald.state.shelf import Shelf
from evald.times import NO_TIME, SECOND
from evald.views import catalog
from evald.views.delays import Delays
from evald.views.detectors import detectors
from evald.views.judge import judge
from evald.views.label_bias import LabelBias
from evald.views.ledger import Ledger
from evald.views.observed import Observed
from evald.views.scorecards.view import Scorecards
from evald.views.slices import Slices
from evald.views.view import Setting, View
from evald.views.volumes import Volumes
from evald.views.windows.grid_view import GridView
from metrics_core import CostMatrix


def monitor_shelf(root: Shelf, name: str) -> Shelf:
    return root.under("monitor").under(name)


class Pipeline:
    def __init__(self, name: str, monitor: Monitor, root: Shelf) -> None:
        self.name = name
        self.shelf = shelf = monitor_shelf(root, name)
        keep_meaning(name, monitor, shelf)
        self._join = Join(monitor, shelf.under("join"))
        intake = self._join.intake
        self._setting = setting = Setting(
            monitor, _costs(monitor), intake.versions, intake.slices, self.clock
        )
        self._ledger = Ledger(setting, shelf.under("ledger"))
        self.scorecards = Scorecards(
            setting, shelf.under("scorecards"), self._ledger.active_versions
        )
        self._volumes = Volumes(setting, shelf.under("volumes"))
        self._views: list[View] = [
            self.scorecards,
            self._volumes,
            Delays(setting, shelf.under("delays")),
            Observed(setting, shelf.under("observed")),
            LabelBias(setting, shelf.under("label_bias")),
            *_slices(setting, shelf.under("slices")),
            *detectors(setting, shelf.under("detectors")),
        ]
        self.apply(Events.none(monitor), self.clock)

    @property
    def clock(self) -> int:
        return self._join.clock

    def apply(self, events: Events, clock: int, pause: Callable[[], None] | None = None) -> None:
        """Takes all the events that arrived up to the clock.

        Long work is cut into strides, and after each `pause` may take a checkpoint.
        """
        self._ledger.read(events, self.clock)
        for changes in self._join.apply(events, clock):
            self._ledger.record(changes)
            facts = judge(changes, self._setting)
            for view in self._views:
                view.apply(facts)
                view.advance(facts.clock)
            if pause and facts.clock < self.clock:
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
        return MonitorSnapshot(self.name, self.clock, samples, list(self._ledger.rejections))

    def save(self) -> None:
        self._join.save()
        self._ledger.save()
        for view in self._views:
            view.save()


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
