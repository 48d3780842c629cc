"""The predictions of a window, and how their labels come."""

from collections.abc import Iterator

from evald.config.monitor import Monitor
from evald.gauges import catalog
from evald.gauges.contradictions import against_decisions
from evald.gauges.quality import Place
from evald.snapshot import Sample
from evald.summaries.cells import CellSums
from evald.summaries.delays import DelayHistogram
from evald.summaries.volume import PredictionCounts
from metrics_core import cost, forecast

_PERCENTILES = (50, 90, 99)


def predictions(volume: PredictionCounts, monitor: Monitor, place: Place) -> Iterator[Sample]:
    for decision, made, labelled in zip(
        monitor.all_decisions, volume.made.tolist(), volume.labelled.tolist(), strict=True
    ):
        yield catalog.PREDICTIONS.sample(made, *place, decision)
        if made:
            yield catalog.LABEL_COVERAGE.sample(labelled / made, *place, decision)
    if reason := against_decisions(volume.agreement, monitor):
        yield catalog.SCORES_CONTRADICTED.sample(1, *place, reason)
    predicted = forecast.predicted_cost(volume.forecast, monitor.cost_matrix)
    yield from catalog.PREDICTED_COST.if_defined(predicted, *place)


def label_delays(delays: DelayHistogram, window: str) -> Iterator[Sample]:
    for percentile in _PERCENTILES if delays.count > 0 else ():
        yield catalog.LABEL_DELAY.sample(
            delays.percentile_seconds(percentile), window, str(percentile)
        )


def reports(cells: CellSums, monitor: Monitor, window: str) -> Iterator[Sample]:
    reported = cells.table().confusion(monitor)
    yield catalog.REPORTS.sample(reported.count, window)
    yield catalog.REPORT_COST.sample(cost.total_cost(reported, monitor.cost_matrix), window)
