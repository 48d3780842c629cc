"""Where the cost comes from: the confusion cells of one dimension, by value."""

from collections.abc import Iterator

import numpy as np

from evald.config.monitor import Monitor
from evald.config.windows import Window
from evald.gauges import catalog
from evald.snapshot import Sample
from evald.summaries.cells import Cells
from evald.summaries.names import NameTable
from metrics_core import cost, rates


def slices(
    cells: Cells, values: NameTable, monitor: Monitor, window: Window, place: tuple[str, ...]
) -> Iterator[Sample]:
    """The place is the version, the window and the dimension."""
    hidden, codes = cells.hidden_decisions(monitor, window), values.current(cells.group)
    for code in np.unique(codes).tolist():
        yield from _slice(
            cells[codes == code], monitor, window, hidden, (*place, values.name(code))
        )


def _slice(
    cells: Cells, monitor: Monitor, window: Window, hidden: set[int], labels: tuple[str, ...]
) -> Iterator[Sample]:
    confusion, costs = cells.confusion(monitor), monitor.cost_matrix
    yield catalog.SLICE_PAIRS.sample(confusion.count, *labels)
    if monitor.metrics.slice_details:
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
    yield from catalog.SLICE_EXPECTED_COST.if_defined(cost.expected_cost(confusion, costs), *labels)
    yield from catalog.SLICE_ERROR_RATE.if_defined(rates.error_rate(confusion), *labels)
    for index, name in enumerate(monitor.classes) if monitor.metrics.slice_details else ():
        precision, recall = rates.precision(confusion, index), rates.recall(confusion, index)
        yield from catalog.SLICE_PRECISION.if_defined(precision, *labels, name)
        yield from catalog.SLICE_RECALL.if_defined(recall, *labels, name)
