"""Counts, cost, rates and ranking of one version in one window."""

from collections.abc import Iterator

import numpy as np

from evald.config.monitor import Monitor
from evald.gauges import catalog
from evald.snapshot import Metric, Sample
from evald.summaries.cells import Cells
from metrics_core import Confusion, Evaluation, calibration, cost, forecast, ranking, rates

Place = tuple[str, str]  # the version and the window

_OVERALL = {
    catalog.ACCURACY: rates.accuracy,
    catalog.ERROR_RATE: rates.error_rate,
    catalog.BALANCED_ACCURACY: rates.balanced_accuracy,
    catalog.MCC: rates.mcc,
    catalog.KAPPA: rates.kappa,
}
_COSTS = {
    catalog.COST: cost.total_cost,
    catalog.EXPECTED_COST: cost.expected_cost,
    catalog.EXPECTED_COST_STDERR: cost.expected_cost_stderr,
    catalog.BASELINE_COST: cost.baseline_cost,
}
_OF_ONE_DECISION = {
    catalog.PRECISION: rates.precision,
    catalog.PRECISION_STDERR: rates.precision_stderr,
}
_PER_CLASS = _OF_ONE_DECISION | {
    catalog.RECALL: rates.recall,
    catalog.RECALL_STDERR: rates.recall_stderr,
    catalog.F1: rates.f1,
    catalog.FALSE_POSITIVE_RATE: rates.false_positive_rate,
}
_CALIBRATION = {
    catalog.BRIER_SCORE: calibration.brier_score,
    catalog.LOG_LOSS: calibration.log_loss,
    catalog.CALIBRATION_ERROR: calibration.calibration_error,
}


def quality(
    evaluation: Evaluation, cells: Cells, hidden: set[int], monitor: Monitor, place: Place
) -> Iterator[Sample]:
    """With any decision hidden, only what lies wholly in the other columns is given."""
    confusion = evaluation.confusion
    yield from _counts(confusion, cells, hidden, monitor, place)
    if gap := forecast.cost_gap(evaluation, monitor.cost_matrix):
        yield catalog.PAIRS_PREDICTED_COST.sample(gap.predicted, *place)
        yield catalog.PAIRS_REALISED_COST.sample(gap.realised, *place)
        yield from catalog.PAIRS_COST_GAP_STDERR.if_defined(gap.stderr, *place)
    if hidden:
        for index, name in enumerate(monitor.classes):
            for metric, rate in _OF_ONE_DECISION.items() if index not in hidden else ():
                yield from metric.if_defined(rate(confusion, index), *place, name)
        return
    yield from _rates_and_costs(confusion, monitor, place)
    yield from _ranking(evaluation, monitor, place)
    yield from _calibration(evaluation, place)


def _counts(
    confusion: Confusion, cells: Cells, hidden: set[int], monitor: Monitor, place: Place
) -> Iterator[Sample]:
    costs = monitor.cost_matrix
    yield catalog.PAIRS.sample(confusion.count, *place)
    yield catalog.EFFECTIVE_PAIRS.sample(rates.effective_size(confusion) or 0, *place)
    weights, cell_costs = confusion.weights.tolist(), cost.cell_costs(confusion, costs).tolist()
    costly = ((costs.fixed != 0) | (costs.per_amount != 0)).tolist()
    for row, actual in enumerate(monitor.classes):
        for column, predicted in enumerate(monitor.all_decisions):
            if column not in hidden:
                cell = (*place, actual, predicted)
                yield catalog.CONFUSION.sample(weights[row][column], *cell)
                if costly[row][column]:
                    yield catalog.CELL_COST.sample(cell_costs[row][column], *cell)
    if monitor.unobserved:
        censored = cells.censored
        counts = np.bincount(censored.decision, censored.counts, len(monitor.all_decisions))
        for predicted, count in zip(monitor.all_decisions, counts, strict=True):
            yield catalog.CENSORED.sample(count, *place, predicted)


def _rates_and_costs(confusion: Confusion, monitor: Monitor, place: Place) -> Iterator[Sample]:
    for metric, overall in _OVERALL.items():
        yield from metric.if_defined(overall(confusion), *place)
    for metric, priced in _COSTS.items():
        yield from metric.if_defined(priced(confusion, monitor.cost_matrix), *place)
    if priors := monitor.prior_shares:
        under_priors = cost.prior_expected_cost(confusion, monitor.cost_matrix, priors)
        yield from catalog.PRIOR_EXPECTED_COST.if_defined(under_priors, *place)
    for metric, rate in _PER_CLASS.items():
        by_class = {name: rate(confusion, i) for i, name in enumerate(monitor.classes)}
        yield from _per_class(metric, by_class, place)


def _ranking(evaluation: Evaluation, monitor: Monitor, place: Place) -> Iterator[Sample]:
    names = monitor.classes
    found = {names[index]: ranking.roc(sketch) for index, sketch in evaluation.sketches.items()}
    curves = {name: curve for name, curve in found.items() if curve is not None}
    for metric, figure in [
        (catalog.ROC_AUC, "auc"),
        (catalog.ROC_AUC_ERROR_BOUND, "error_bound"),
        (catalog.ROC_AUC_STDERR, "stderr"),
        (catalog.AVERAGE_PRECISION, "average_precision"),
    ]:
        yield from _per_class(metric, {n: getattr(c, figure) for n, c in curves.items()}, place)
    for name, curve in curves.items():
        for fpr, tpr in zip(ranking.FPR_GRID, curve.tpr_at(ranking.FPR_GRID), strict=True):
            yield catalog.ROC_TPR.sample(tpr, *place, name, f"{fpr:g}")


def _calibration(evaluation: Evaluation, place: Place) -> Iterator[Sample]:
    if evaluation.calibration is None:
        return
    for metric, score in _CALIBRATION.items():
        yield from metric.if_defined(score(evaluation.calibration), *place)
    for edge, predicted, observed in calibration.reliability(evaluation.calibration):
        yield catalog.CALIBRATION_PREDICTED.sample(predicted, *place, f"{edge:g}")
        yield catalog.CALIBRATION_OBSERVED.sample(observed, *place, f"{edge:g}")


def _per_class(metric: Metric, values: dict[str, float | None], place: Place) -> Iterator[Sample]:
    for name, value in values.items():
        yield from metric.if_defined(value, *place, name)
    if metric in catalog.MACRO:
        yield from catalog.MACRO[metric].if_defined(rates.macro(list(values.values())), *place)
