"""Figures that rest on misread ids or scores are left out, and a gauge says why."""

from evald.gauges import catalog
from evald.snapshot import Metric, Sample

_FROM_SCORES = {
    catalog.ROC_AUC,
    catalog.ROC_AUC_ERROR_BOUND,
    catalog.ROC_AUC_STDERR,
    catalog.ROC_TPR,
    catalog.AVERAGE_PRECISION,
    catalog.MACRO[catalog.ROC_AUC],
    catalog.MACRO[catalog.AVERAGE_PRECISION],
    catalog.BRIER_SCORE,
    catalog.LOG_LOSS,
    catalog.CALIBRATION_ERROR,
    catalog.CALIBRATION_PREDICTED,
    catalog.CALIBRATION_OBSERVED,
    catalog.PREDICTED_COST,
    catalog.PAIRS_PREDICTED_COST,
    catalog.PAIRS_REALISED_COST,
    catalog.PAIRS_COST_GAP_STDERR,
    catalog.BEST_THRESHOLD,
    catalog.BEST_THRESHOLD_SAVING,
    catalog.BEST_THRESHOLD_POSITIVE_CHANGE,
    catalog.THRESHOLD_COST,
    catalog.ESTIMATED_ROC_AUC,
    catalog.SLICE_ROC_AUC,
}
# Of the figures of a window, those that hold whichever label meets whichever decision.
_MERE_COUNTS = {
    catalog.PAIRS,
    catalog.PAID_PAIRS,
    catalog.SLICE_PAIRS,
    catalog.WINDOW_OBSERVED,
    catalog.WINDOW_CAPACITY,
    catalog.LABEL_DELAY,
    catalog.LABEL_MATURITY,
    catalog.SCORES_CONTRADICTED,
    catalog.ALERT_WINDOW,
}


def trustworthy(samples: list[Sample]) -> list[Sample]:
    if any(sample.value for sample in samples if sample.metric is catalog.IDS_REUSED):
        samples = [sample for sample in samples if not _is_verdict(sample.metric)]
    reasons = {s.labels[:2]: s for s in samples if s.metric is catalog.SCORES_CONTRADICTED}
    if not reasons:
        return samples
    # Where the scores gave the decisions, those are misread too, and so is what was paid.
    undecided = {place for place, sample in reasons.items() if sample.labels[2] == "class_order"}
    unpaid = {window for _, window in undecided}

    def is_sound(sample: Sample) -> bool:
        labels = sample.named_labels
        place = labels.get("version"), labels.get("window")
        if sample.metric is catalog.VERSION_VERDICT:
            return not any(version in sample.labels for version, _ in undecided)
        if place in undecided or (labels.get("champion"), place[1]) in undecided:
            return not _is_verdict(sample.metric)
        if place[0] is None and place[1] in unpaid:
            return not _is_verdict(sample.metric)
        return not (place in reasons and sample.metric in _FROM_SCORES)

    rest = [s for s in samples if s.metric is not catalog.SCORES_CONTRADICTED and is_sound(s)]
    return [*rest, *reasons.values()]


def _is_verdict(metric: Metric) -> bool:
    is_of_window = "window" in metric.labels and metric not in _MERE_COUNTS
    return is_of_window or metric is catalog.VERSION_VERDICT
