"""Where the cost comes from: the confusion cells of one dimension, by value."""

from collections.abc import Iterator

import numpy as np

from evald.config.monitor import Monitor
from evald.config.windows import Window
from evald.gauges import catalog
from evald.snapshot import Sample
from evald.summaries.cells import Cells
from evald.summaries.history.scales import SLICE_SCORE_STEPS
from evald.summaries.names import NameTable
from metrics_core import cost, ranking, rates
from metrics_core.batches import W

_RATES = {catalog.SLICE_PRECISION: rates.precision, catalog.SLICE_RECALL: rates.recall}
_RATE_ERRORS = {
    catalog.SLICE_PRECISION_STDERR: rates.precision_stderr,
    catalog.SLICE_RECALL_STDERR: rates.recall_stderr,
}
_MOST_TIES = 0.1  # so that the AUC is at most 0.05 off


def slices(
    cells: Cells, values: NameTable, monitor: Monitor, window: Window, place: tuple[str, ...]
) -> Iterator[Sample]:
    """The place is the version, the window and the dimension."""
    hidden = cells.hidden_decisions(monitor, window)
    for value, own in _by_value(cells, values):
        yield from _slice(own, monitor, window, hidden, (*place, value))


def slice_predictions(
    cells: Cells, values: NameTable, monitor: Monitor, _: Window, place: tuple[str, ...]
) -> Iterator[Sample]:
    for value, own in _by_value(cells, values):
        counts = np.bincount(own.decision, own.counts, len(monitor.all_decisions)).tolist()
        for decision, count in zip(monitor.all_decisions, counts, strict=True):
            if count or len(monitor.classes) == 2:
                yield catalog.SLICE_PREDICTIONS.sample(count, *place, value, decision)


def slice_ranking(
    cells: Cells, values: NameTable, monitor: Monitor, window: Window, place: tuple[str, ...]
) -> Iterator[Sample]:
    """These cells have the step of the score in place of the decision."""
    for value, own in _by_value(cells, values):
        if own.hidden_decisions(monitor, window):
            continue
        seen = own.uncensored
        weights = np.zeros((2, SLICE_SCORE_STEPS))
        is_positive = (seen.actual == monitor.positive_index).astype(int)
        np.add.at(weights, (is_positive, seen.decision), seen.sums[:, W].clip(0))
        auc = ranking.binned_auc(weights[0], weights[1], _MOST_TIES)
        yield from catalog.SLICE_ROC_AUC.if_defined(auc, *place, value)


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
    if monitor.metrics.intervals:
        stderr = cost.expected_cost_stderr(confusion, costs)
        yield from catalog.SLICE_EXPECTED_COST_STDERR.if_defined(stderr, *labels)
    by_class = _RATES | (_RATE_ERRORS if monitor.metrics.intervals else {})
    for index, name in enumerate(monitor.classes) if monitor.metrics.slice_details else ():
        for metric, rate in by_class.items():
            yield from metric.if_defined(rate(confusion, index), *labels, name)


def _by_value(cells: Cells, values: NameTable) -> Iterator[tuple[str, Cells]]:
    codes = values.current(cells.group)
    return ((values.name(code), cells[codes == code]) for code in np.unique(codes).tolist())
