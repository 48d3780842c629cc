"""Where the cost comes from: the confusion cells of one dimension, by value."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from evald.config import windows as config
from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.views import catalog
from evald.views.facts import Facts
from evald.views.tally import Cells, Tally
from evald.views.view import Setting
from evald.views.windows.grid import Grid
from evald.views.windows.grid_view import GridView
from metrics_core import cost, rates


class Slices(GridView[Tally]):
    def __init__(self, setting: Setting, shelf: Shelf, column: int) -> None:
        windows = setting.monitor.windows
        self._values = values = setting.slices[column]
        super().__init__(
            Grid(
                windows,
                setting,
                lambda: Tally(lambda rows: rows.slices[:, 0], values.current),
                shelf,
            )
        )
        self._setting = setting
        self._column = column

    def apply(self, facts: Facts) -> None:
        own = replace(facts.pairs, slices=facts.pairs.slices[:, [self._column]])
        self.grid.apply(own, facts.clock)

    def _also_depends_on(self) -> object:
        return self._values.names

    def _read(self, window: config.Window, versions: list[int]) -> Iterator[Sample]:
        monitor = self._setting.monitor
        for version in versions:
            cells = self.grid.at(version, window).total().cells()
            hidden = cells.hidden_decisions(monitor, window)
            values = self._values.current(cells.group)
            place = (
                self._setting.versions.name(version),
                window.name,
                monitor.slices[self._column],
            )
            for value in np.unique(values).tolist():
                labels = (*place, self._values.name(value))
                yield from self._read_slice(cells[values == value], window, hidden, labels)

    def _read_slice(
        self, cells: Cells, window: config.Window, hidden: set[int], labels: tuple[str, ...]
    ) -> Iterator[Sample]:
        monitor, costs = self._setting.monitor, self._setting.costs
        confusion = cells.confusion(monitor)
        yield catalog.SLICE_PAIRS.sample(confusion.count, *labels)
        # Beyond two classes most of a slice's cells are empty, and they would swamp the scrape.
        shown = np.nonzero(confusion.counts >= (len(monitor.classes) > 2))
        for row, column, weight in zip(*shown, confusion.weights[shown], strict=True):
            if column not in hidden:
                cell = (monitor.classes[row], monitor.all_decisions[column])
                yield catalog.SLICE_CONFUSION.sample(weight, *labels, *cell)
        if hidden:
            return
        # The sums add up to the whole. The ratios need a holdout in this very slice.
        yield catalog.SLICE_COST.sample(cost.total_cost(confusion, costs), *labels)
        if cells.hidden_decisions(monitor, window):
            return
        yield from catalog.SLICE_EXPECTED_COST.if_defined(
            cost.expected_cost(confusion, costs), *labels
        )
        yield from catalog.SLICE_ERROR_RATE.if_defined(rates.error_rate(confusion), *labels)
        for index, name in enumerate(monitor.classes):
            precision, recall = rates.precision(confusion, index), rates.recall(confusion, index)
            yield from catalog.SLICE_PRECISION.if_defined(precision, *labels, name)
            yield from catalog.SLICE_RECALL.if_defined(recall, *labels, name)
