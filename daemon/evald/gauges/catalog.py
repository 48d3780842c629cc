"""Declares every metric of a monitor. The process and the Kafka reader declare their own.

An entry holds all that is known about a metric apart from its value: its name and labels, the
switches and the config that it needs, and the input it depends on. The count of series, the
series budget and the status are all derived from these entries.

Names, labels and help texts are a public interface, which tests/export/golden.prom pins. After an
edit, run `make reference`, which copies them into the manual.

A pair is a prediction with its true class. A cell is one combination of true class and decision. A
served prediction is the one that was acted on for its id. A shadow was only logged. The "paid"
metrics cover the served predictions of all versions. The champion is the version that the others
are compared with.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from evald.config.monitor import Monitor
from evald.model.snapshot import Metric

Condition = Callable[[Monitor], bool]


@dataclass(frozen=True, slots=True, eq=False)
class WindowMetric(Metric):
    """Describes a metric that is computed over the pairs or predictions of a window."""

    families: Sequence[str] = ()
    """The metric is exported only while all of these families are on.

    A family is a switch under `metrics:` in the config. The exceptions are `decisions` and
    `slices`, which only the series budget can turn off.
    """
    requires: Sequence[Condition] = ()
    """The metric exists only for a config that meets all of these conditions."""
    basis: Literal["counts", "pairs", "scores"] = "pairs"
    """This says which input must be sound, or else the metric is withheld.

    `counts` hold whichever label meets whichever decision. `pairs` need each label to meet the
    right decision. `scores` also need the scores to mean what the config says.
    """
    sparse_if: Condition | None = None
    """For a config that meets this condition, the series of an empty cell is left out."""


def _has_two_classes(monitor: Monitor) -> bool:
    return monitor.positive_index is not None


def _ranks_one_class_at_a_time(monitor: Monitor) -> bool:
    return _has_two_classes(monitor) or _is_multi_label(monitor)


def _is_multiclass(monitor: Monitor) -> bool:
    return len(monitor.classes) > 2


def _is_multi_label(monitor: Monitor) -> bool:
    return bool(monitor.labels)


def _is_single_label(monitor: Monitor) -> bool:
    return not monitor.labels


def _has_many_classes(monitor: Monitor) -> bool:
    """Returns whether there are so many classes that empty cells are not exported."""
    return monitor.has_many_classes


def _has_few_classes(monitor: Monitor) -> bool:
    return not monitor.has_many_classes and not monitor.labels


def _has_probabilities(monitor: Monitor) -> bool:
    return monitor.score_type == "probability"


def _has_outcomes(monitor: Monitor) -> bool:
    """Returns whether labels have a source of their own, and so can arrive late."""
    return bool(monitor.outcomes)


def _has_unobserved_decisions(monitor: Monitor) -> bool:
    """Returns whether some decision prevents a label, as blocking a payment does."""
    return bool(monitor.unobserved)


_WINDOW = ("version", "window")
_CLASS = (*_WINDOW, "class")
_CELL = (*_WINDOW, "actual", "predicted")
_DECISION = (*_WINDOW, "predicted")
_SLICE = (*_WINDOW, "dimension", "value")
_COMPARISON = (*_WINDOW, "champion", "design")

# Whether the values of a window can be trusted
STATUS = WindowMetric(
    "evald_status",
    "1 for the status of the window's values, once for each reason. The series without a version "
    "is for all served versions together.",
    (*_WINDOW, "status", "reason"),
    unit="flag",
    basis="counts",
)

# Counts and cost
PAIRS = WindowMetric(
    "evald_pairs",
    "The number of pairs in the window. A pair is a prediction with its label.",
    _WINDOW,
    unit="pairs",
    basis="counts",
)
EFFECTIVE_PAIRS = WindowMetric(
    "evald_effective_pairs",
    "The effective sample size of the weighted pairs: their total weight squared, divided by the "
    "sum of their squared weights.",
    _WINDOW,
    unit="pairs",
)
CONFUSION = WindowMetric(
    "evald_confusion",
    "The total weight of the pairs with this true class and this decision.",
    _CELL,
    unit="weight",
    families=["cells"],
    requires=[_is_single_label],
    sparse_if=_has_many_classes,
)
CENSORED = WindowMetric(
    "evald_censored",
    "The number of predictions whose decision hid the true label, as blocking a payment does.",
    _DECISION,
    unit="predictions",
    families=["decisions"],
    requires=[_has_unobserved_decisions],
)
COST = WindowMetric(
    "evald_cost",
    "The total cost of the window's pairs, each multiplied by its weight.",
    _WINDOW,
    unit="cost",
)
CELL_COST = WindowMetric(
    "evald_cell_cost",
    "The total cost of the pairs with this true class and this decision.",
    _CELL,
    unit="cost",
    families=["cells"],
    requires=[_is_single_label],
    sparse_if=_has_many_classes,
)
EXPECTED_COST = WindowMetric(
    "evald_expected_cost",
    "The weighted average cost of a pair. It equals the error rate if every error costs 1.",
    _WINDOW,
    unit="cost per event",
)
EXPECTED_COST_STDERR = WindowMetric(
    "evald_expected_cost_stderr",
    "The standard error of the expected cost.",
    _WINDOW,
    unit="cost per event",
)
EXPECTED_COST_LOW = WindowMetric(
    "evald_expected_cost_low",
    "The lower end of the 95% interval of the expected cost.",
    _WINDOW,
    unit="cost per event",
    families=["intervals"],
)
EXPECTED_COST_HIGH = WindowMetric(
    "evald_expected_cost_high",
    "The upper end of the 95% interval of the expected cost.",
    _WINDOW,
    unit="cost per event",
    families=["intervals"],
)
BASELINE_COST = WindowMetric(
    "evald_baseline_cost",
    "The expected cost without a model, if the single best decision were always taken.",
    _WINDOW,
    unit="cost per event",
)
PRIOR_EXPECTED_COST = WindowMetric(
    "evald_prior_expected_cost",
    "The expected cost if the classes had the shares that the config gives as `priors`.",
    _WINDOW,
    unit="cost per event",
)

# All served versions together, so without shadows
PAID_PAIRS = WindowMetric(
    "evald_paid_pairs",
    "The number of pairs whose prediction was served, over all versions.",
    ("window",),
    unit="pairs",
    basis="counts",
)
PAID_COST = WindowMetric(
    "evald_paid_cost",
    "The total cost of the served predictions of all versions.",
    ("window",),
    unit="cost",
)
PAID_EXPECTED_COST = WindowMetric(
    "evald_paid_expected_cost",
    "The average cost of a served prediction, over all versions.",
    ("window",),
    unit="cost per event",
)
PAID_EXPECTED_COST_STDERR = WindowMetric(
    "evald_paid_expected_cost_stderr",
    "The standard error of the average cost of a served prediction.",
    ("window",),
    unit="cost per event",
)
PAID_BASELINE_COST = WindowMetric(
    "evald_paid_baseline_cost",
    "The average cost that the served events would have had without a model.",
    ("window",),
    unit="cost per event",
)

# Rates
ACCURACY = WindowMetric(
    "evald_accuracy", "The share of decisions that name the true class.", _WINDOW, unit="ratio"
)
ERROR_RATE = WindowMetric(
    "evald_error_rate",
    "The share of decisions that do not name the true class.",
    _WINDOW,
    unit="ratio",
)
BALANCED_ACCURACY = WindowMetric(
    "evald_balanced_accuracy",
    "The mean recall of the classes that occur among the labels.",
    _WINDOW,
    unit="ratio",
)
MCC = WindowMetric(
    "evald_mcc",
    "The Matthews correlation coefficient of the decisions and the labels, from -1 to 1.",
    _WINDOW,
    unit="number",
)
KAPPA = WindowMetric(
    "evald_kappa",
    "Cohen's kappa, which measures how far the decisions agree with the labels beyond chance.",
    _WINDOW,
    unit="number",
)
PRECISION = WindowMetric(
    "evald_precision",
    "The share of the decisions for this class that are right.",
    _CLASS,
    unit="ratio",
    families=["class_rates"],
)
PRECISION_STDERR = WindowMetric(
    "evald_precision_stderr",
    "The standard error of the precision, by the method of Agresti and Coull.",
    _CLASS,
    unit="ratio",
    families=["class_rates"],
)
RECALL = WindowMetric(
    "evald_recall",
    "The share of this class's events that were decided as this class.",
    _CLASS,
    unit="ratio",
    families=["class_rates"],
)
RECALL_STDERR = WindowMetric(
    "evald_recall_stderr",
    "The standard error of the recall, by the method of Agresti and Coull.",
    _CLASS,
    unit="ratio",
    families=["class_rates"],
)
AMOUNT_PRECISION = WindowMetric(
    "evald_amount_precision",
    "The precision with each pair weighted by its amount, such as the share of the blocked money "
    "that was fraud.",
    _CLASS,
    unit="ratio",
    families=["class_rates"],
    requires=[_has_few_classes],
)
AMOUNT_RECALL = WindowMetric(
    "evald_amount_recall",
    "The recall with each pair weighted by its amount, such as the share of the fraudulent money "
    "that was caught.",
    _CLASS,
    unit="ratio",
    families=["class_rates"],
    requires=[_has_few_classes],
)
F1 = WindowMetric(
    "evald_f1",
    "The harmonic mean of the precision and the recall of this class.",
    _CLASS,
    unit="ratio",
    families=["class_rates"],
)
FALSE_POSITIVE_RATE = WindowMetric(
    "evald_false_positive_rate",
    "The share of the other classes' events that were decided as this class.",
    _CLASS,
    unit="ratio",
    families=["class_rates"],
)

# Scores
ROC_AUC = WindowMetric(
    "evald_roc_auc",
    "The area under the ROC curve, in which ties count half. With two classes, it is given for "
    "the positive class only.",
    _CLASS,
    unit="ratio",
    families=["ranking"],
    basis="scores",
)
ROC_AUC_ERROR_BOUND = WindowMetric(
    "evald_roc_auc_error_bound",
    "The most by which the exact AUC can differ from the exported one, because scores are kept in "
    "bins.",
    _CLASS,
    unit="ratio",
    families=["ranking"],
    basis="scores",
)
ROC_AUC_STDERR = WindowMetric(
    "evald_roc_auc_stderr",
    "The standard error of the AUC, by DeLong's method.",
    _CLASS,
    unit="ratio",
    families=["ranking"],
    basis="scores",
)
ROC_TPR = WindowMetric(
    "evald_roc_tpr",
    "The true-positive rate at one of 25 fixed false-positive rates, which together draw the ROC "
    "curve.",
    (*_CLASS, "fpr"),
    unit="ratio",
    families=["ranking", "roc_curves"],
    basis="scores",
)
AVERAGE_PRECISION = WindowMetric(
    "evald_average_precision",
    "The precision averaged over all levels of recall, which summarizes the precision-recall "
    "curve.",
    _CLASS,
    unit="ratio",
    families=["ranking"],
    basis="scores",
)
BRIER_SCORE = WindowMetric(
    "evald_brier_score",
    "The mean squared error of the predicted probabilities.",
    _WINDOW,
    unit="number",
    families=["calibration"],
    requires=[_has_probabilities],
    basis="scores",
)
LOG_LOSS = WindowMetric(
    "evald_log_loss",
    "The mean negative logarithm of the probability that was given to the true class.",
    _WINDOW,
    unit="number",
    families=["calibration"],
    requires=[_has_probabilities],
    basis="scores",
)
CALIBRATION_ERROR = WindowMetric(
    "evald_calibration_error",
    "The mean gap between the predicted probability and the observed frequency, over ten equal "
    "bins.",
    _WINDOW,
    unit="ratio",
    families=["calibration"],
    requires=[_has_probabilities],
    basis="scores",
)
CALIBRATION_PREDICTED = WindowMetric(
    "evald_calibration_predicted",
    "The mean predicted probability in the bin that starts at this value.",
    (*_WINDOW, "bin"),
    unit="ratio",
    families=["calibration"],
    requires=[_has_probabilities],
    basis="scores",
)
CALIBRATION_OBSERVED = WindowMetric(
    "evald_calibration_observed",
    "The share of the predictions that came true, in the bin that starts at this value.",
    (*_WINDOW, "bin"),
    unit="ratio",
    families=["calibration"],
    requires=[_has_probabilities],
    basis="scores",
)

# The macro means of the rates stay when `class_rates` is off, but those of ranking need `ranking`.
MACRO: dict[Metric, WindowMetric] = {
    metric: WindowMetric(
        metric.name.replace("evald_", "evald_macro_"),
        f"The mean of `{metric.name}` over the classes for which it is defined.",
        _WINDOW,
        unit=metric.unit,
        families=[family for family in metric.families if family != "class_rates"],
        basis=metric.basis,
    )
    for metric in (PRECISION, RECALL, F1, FALSE_POSITIVE_RATE, ROC_AUC, AVERAGE_PRECISION)
}

# Predictions, before their labels arrive
PREDICTIONS = WindowMetric(
    "evald_predictions",
    "The number of predictions with this decision that were made in the window, labeled or not.",
    _DECISION,
    unit="predictions",
    families=["decisions"],
)
LABEL_COVERAGE = WindowMetric(
    "evald_label_coverage",
    "The share of the window's predictions with this decision that have a label so far.",
    _DECISION,
    unit="ratio",
    families=["decisions"],
)
PREDICTED_COST = WindowMetric(
    "evald_predicted_cost",
    "The average cost that the window's predictions would have if the model's probabilities were "
    "right. It needs no labels.",
    _WINDOW,
    unit="cost per event",
    basis="scores",
)
PAIRS_PREDICTED_COST = WindowMetric(
    "evald_pairs_predicted_cost",
    "The average cost that the model's probabilities predicted for the window's pairs.",
    _WINDOW,
    unit="cost per event",
    basis="scores",
)
PAIRS_REALISED_COST = WindowMetric(
    "evald_pairs_realised_cost",
    "The real average cost of the window's pairs that have probabilities.",
    _WINDOW,
    unit="cost per event",
    basis="scores",
)
PAIRS_COST_GAP_STDERR = WindowMetric(
    "evald_pairs_cost_gap_stderr",
    "The standard error of the pairs' real cost minus their predicted cost.",
    _WINDOW,
    unit="cost per event",
    basis="scores",
)

# Estimates, in which the labels that have not arrived are imputed
LABEL_MATURITY = WindowMetric(
    "evald_label_maturity",
    "The share of the labels for the window's served predictions that has arrived, for the class "
    "whose labels are slowest.",
    ("window",),
    unit="ratio",
    families=["estimates"],
    requires=[_has_outcomes],
    basis="counts",
)
ESTIMATED_COST = WindowMetric(
    "evald_estimated_cost",
    "The average cost of a prediction made in the window, with the labels that have not arrived "
    "yet imputed.",
    _WINDOW,
    unit="cost per event",
    families=["estimates"],
    requires=[_has_outcomes],
)
ESTIMATED_COST_LOW = WindowMetric(
    "evald_estimated_cost_low",
    "The lower end of the 95% interval of the estimated cost.",
    _WINDOW,
    unit="cost per event",
    families=["estimates"],
    requires=[_has_outcomes],
)
ESTIMATED_COST_HIGH = WindowMetric(
    "evald_estimated_cost_high",
    "The upper end of the 95% interval of the estimated cost.",
    _WINDOW,
    unit="cost per event",
    families=["estimates"],
    requires=[_has_outcomes],
)
PAID_ESTIMATED_COST = WindowMetric(
    "evald_paid_estimated_cost",
    "The estimated cost of a served prediction, over all versions.",
    ("window",),
    unit="cost per event",
    families=["estimates"],
    requires=[_has_outcomes],
)
PAID_ESTIMATED_COST_LOW = WindowMetric(
    "evald_paid_estimated_cost_low",
    "The lower end of the 95% interval of a served prediction's estimated cost.",
    ("window",),
    unit="cost per event",
    families=["estimates"],
    requires=[_has_outcomes],
)
PAID_ESTIMATED_COST_HIGH = WindowMetric(
    "evald_paid_estimated_cost_high",
    "The upper end of the 95% interval of a served prediction's estimated cost.",
    ("window",),
    unit="cost per event",
    families=["estimates"],
    requires=[_has_outcomes],
)
PAID_ESTIMATED_BASELINE_COST = WindowMetric(
    "evald_paid_estimated_baseline_cost",
    "The estimated cost that the served events would have had without a model.",
    ("window",),
    unit="cost per event",
    families=["estimates"],
    requires=[_has_outcomes],
)
ESTIMATED_CONFUSION = WindowMetric(
    "evald_estimated_confusion",
    "The weight that this true class and this decision are estimated to have once all labels have "
    "arrived.",
    _CELL,
    unit="weight",
    families=["cells", "estimates"],
    requires=[_has_outcomes, _has_few_classes],
)
ESTIMATED_PRECISION = WindowMetric(
    "evald_estimated_precision",
    "The precision of this class, with the labels that have not arrived yet imputed.",
    _CLASS,
    unit="ratio",
    families=["class_rates", "estimates"],
    requires=[_has_outcomes],
)
ESTIMATED_PRECISION_STDERR = WindowMetric(
    "evald_estimated_precision_stderr",
    "The standard error of the estimated precision.",
    _CLASS,
    unit="ratio",
    families=["class_rates", "estimates"],
    requires=[_has_outcomes],
)
ESTIMATED_RECALL = WindowMetric(
    "evald_estimated_recall",
    "The recall of this class, with the labels that have not arrived yet imputed.",
    _CLASS,
    unit="ratio",
    families=["class_rates", "estimates"],
    requires=[_has_outcomes],
)
ESTIMATED_RECALL_STDERR = WindowMetric(
    "evald_estimated_recall_stderr",
    "The standard error of the estimated recall.",
    _CLASS,
    unit="ratio",
    families=["class_rates", "estimates"],
    requires=[_has_outcomes],
)
ESTIMATED_ROC_AUC = WindowMetric(
    "evald_estimated_roc_auc",
    "The area under the ROC curve, with the labels that have not arrived yet imputed.",
    _CLASS,
    unit="ratio",
    families=["ranking", "estimates"],
    requires=[_ranks_one_class_at_a_time, _has_outcomes],
    basis="scores",
)

# Threshold advice
THRESHOLD = Metric(
    "evald_threshold",
    "The threshold in the config. The default one is left out while every prediction states its "
    "own decision.",
    unit="score",
)
THRESHOLD_ADVICE = WindowMetric(
    "evald_threshold_advice",
    "1 for the state of the threshold advice, which is `advised` or the reason why no threshold "
    "is advised.",
    (*_WINDOW, "state"),
    unit="flag",
    families=["thresholds"],
    requires=[_has_two_classes],
    basis="scores",
)
BEST_THRESHOLD = WindowMetric(
    "evald_best_threshold",
    "A threshold that is likely to cost less than the present decisions over the next week.",
    _WINDOW,
    unit="score",
    families=["thresholds"],
    requires=[_has_two_classes],
    basis="scores",
)
BEST_THRESHOLD_SAVING = WindowMetric(
    "evald_best_threshold_saving",
    "What the advised threshold would have saved in the newer half of the window.",
    _WINDOW,
    unit="cost per event",
    families=["thresholds"],
    requires=[_has_two_classes],
    basis="scores",
)
BEST_THRESHOLD_POSITIVE_CHANGE = WindowMetric(
    "evald_best_threshold_positive_change",
    "How the advised threshold would have changed the share of positive decisions in the newer "
    "half of the window.",
    _WINDOW,
    unit="ratio",
    families=["thresholds"],
    requires=[_has_two_classes],
    basis="scores",
)
THRESHOLD_COST = WindowMetric(
    "evald_threshold_cost",
    "The expected cost that the window would have had at one of 25 fixed thresholds. It is left "
    "out until the window's labels are mature.",
    (*_WINDOW, "threshold"),
    unit="cost per event",
    families=["thresholds"],
    requires=[_has_two_classes],
    basis="scores",
)

# Comparisons of versions
VERSION_SHADOW = Metric(
    "evald_version_shadow",
    "1 if this version last ran as a shadow, so that its decisions were not acted on.",
    ("version",),
    unit="flag",
)
COST_DIFFERENCE = WindowMetric(
    "evald_cost_difference",
    "This version's expected cost minus the champion's. The design is `paired` for a shadow on "
    "the same ids, and otherwise `unpaired`.",
    _COMPARISON,
    unit="cost per event",
    families=["comparisons"],
)
COST_DIFFERENCE_LOW = WindowMetric(
    "evald_cost_difference_low",
    "The lower end of the 95% interval of the difference in cost.",
    _COMPARISON,
    unit="cost per event",
    families=["comparisons"],
)
COST_DIFFERENCE_HIGH = WindowMetric(
    "evald_cost_difference_high",
    "The upper end of the 95% interval of the difference in cost.",
    _COMPARISON,
    unit="cost per event",
    families=["comparisons"],
)
VERSION_VERDICT = WindowMetric(
    "evald_version_verdict",
    "1 if this version costs more than the champion, -1 if it costs less, and 0 while that is not "
    "known.",
    ("version", "champion"),
    unit="sign",
    families=["comparisons"],
)
VERDICT_PENDING = WindowMetric(
    "evald_verdict_pending",
    "1 for the reason why this version has no verdict yet.",
    ("version", "champion", "reason"),
    unit="flag",
    families=["comparisons"],
)
VERDICT_PAIRS_NEEDED = WindowMetric(
    "evald_verdict_pairs_needed",
    "How many more pairs of this version a verdict would need, if the traffic stayed as it has "
    "been.",
    ("version", "champion"),
    unit="pairs",
    families=["comparisons"],
)

# Slices
SLICE_PREDICTIONS = WindowMetric(
    "evald_slice_predictions",
    "The number of predictions with this decision that were made in the slice. It needs no labels.",
    (*_SLICE, "predicted"),
    unit="predictions",
    families=["slice_predictions"],
    sparse_if=_is_multiclass,
)
SLICE_PAIRS = WindowMetric(
    "evald_slice_pairs",
    "The number of pairs in the slice.",
    _SLICE,
    unit="pairs",
    families=["slices"],
    basis="counts",
)
SLICE_CONFUSION = WindowMetric(
    "evald_slice_confusion",
    "The total weight of the slice's pairs with this true class and this decision.",
    (*_SLICE, "actual", "predicted"),
    unit="weight",
    families=["slice_details"],
    sparse_if=_is_multiclass,
)
SLICE_COST = WindowMetric(
    "evald_slice_cost",
    "The total cost of the slice's pairs.",
    _SLICE,
    unit="cost",
    families=["slices"],
)
SLICE_EXPECTED_COST = WindowMetric(
    "evald_slice_expected_cost",
    "The average cost of a pair in the slice.",
    _SLICE,
    unit="cost per event",
    families=["slices"],
)
SLICE_ERROR_RATE = WindowMetric(
    "evald_slice_error_rate",
    "The share of the slice's decisions that do not name the true class.",
    _SLICE,
    unit="ratio",
    families=["slices"],
)
SLICE_PRECISION = WindowMetric(
    "evald_slice_precision",
    "The precision of this class within the slice.",
    (*_SLICE, "class"),
    unit="ratio",
    families=["slice_details"],
)
SLICE_RECALL = WindowMetric(
    "evald_slice_recall",
    "The recall of this class within the slice.",
    (*_SLICE, "class"),
    unit="ratio",
    families=["slice_details"],
)
SLICE_EXPECTED_COST_STDERR = WindowMetric(
    "evald_slice_expected_cost_stderr",
    "The standard error of the slice's expected cost.",
    _SLICE,
    unit="cost per event",
    families=["slices", "intervals"],
)
SLICE_PRECISION_STDERR = WindowMetric(
    "evald_slice_precision_stderr",
    "The standard error of the slice's precision.",
    (*_SLICE, "class"),
    unit="ratio",
    families=["slice_details", "intervals"],
)
SLICE_RECALL_STDERR = WindowMetric(
    "evald_slice_recall_stderr",
    "The standard error of the slice's recall.",
    (*_SLICE, "class"),
    unit="ratio",
    families=["slice_details", "intervals"],
)
SLICE_ROC_AUC = WindowMetric(
    "evald_slice_roc_auc",
    "The area under the ROC curve within the slice.",
    _SLICE,
    unit="ratio",
    families=["slice_ranking"],
    requires=[_has_two_classes],
    basis="scores",
)

# The feed
EVENTS = Metric(
    "evald_events_total",
    "The number of valid events by their fate, such as `paired`, `duplicate` or `unmatched`.",
    ("stream", "fate"),
    "counter",
    unit="events",
)
WAITING = Metric(
    "evald_waiting_events",
    "The number of predictions that are waiting for an outcome, or of outcomes that are waiting "
    "for a prediction.",
    ("stream",),
    unit="events",
)
READ = Metric(
    "evald_read_events_total",
    "The number of events that have been read, including the rejected ones.",
    ("stream",),
    "counter",
    unit="events",
)
REJECTED = Metric(
    "evald_rejected_events_total",
    "The number of events that could not be decoded, by reason.",
    ("stream", "reason"),
    "counter",
    unit="events",
)
SKIPPED = Metric(
    "evald_skipped_records_total",
    "The number of records that held no event for the source, such as those that `where` leaves "
    "out.",
    ("stream",),
    "counter",
    unit="records",
)
MISTIMED = Metric(
    "evald_mistimed_records_total",
    "The number of Kafka records whose timestamp was missing or implausible.",
    unit="records",
    kind="counter",
)
PAIRS_WITHOUT_AMOUNT = Metric(
    "evald_pairs_without_amount_total",
    "The number of pairs that lack an amount which the current costs need. An edit of the costs "
    "recounts them.",
    unit="pairs",
    kind="counter",
)
LAST_EVENT = Metric(
    "evald_last_event_timestamp_seconds",
    "When the stream's latest valid event arrived.",
    ("stream",),
    unit="Unix time",
)
FIRST_CLOCK = Metric(
    "evald_first_clock_timestamp_seconds", "When the monitor's history begins.", unit="Unix time"
)
CLOCK = Metric(
    "evald_clock_timestamp_seconds",
    "The monitor's watermark, which is the time up to which all of its sources have been read.",
    unit="Unix time",
)
WAIT = Metric(
    "evald_wait_seconds",
    "The config's `wait`, for which a prediction and its outcome are held for each other.",
    unit="seconds",
)
GAPS = Metric(
    "evald_data_gaps_total",
    "The number of times that records were deleted from Kafka, or were unreadable, before evald "
    "had read them.",
    unit="gaps",
    kind="counter",
)
LOST = Metric(
    "evald_lost_records_total",
    "The number of records that are known to have been lost in gaps.",
    unit="records",
    kind="counter",
)
UNSENT = Metric(
    "evald_unsent_pairs",
    "The number of pairs and retractions that are waiting to be sent to the `pairs` topic.",
    unit="pairs",
)
UNSENT_AGE = Metric(
    "evald_unsent_pairs_age_seconds",
    "How long the oldest unsent pair has been waiting.",
    unit="seconds",
)
DROPPED_PAIRS = Metric(
    "evald_dropped_pairs_total",
    "The number of unsent pairs that were dropped, because their topic failed while `max_unsent` "
    "were waiting, or because their id was erased.",
    unit="pairs",
    kind="counter",
)
WINDOW_OBSERVED = WindowMetric(
    "evald_window_observed_ratio",
    "The share of the window that evald has observed since it first started, the window was "
    "added, or the last gap.",
    ("window",),
    unit="ratio",
    basis="counts",
)
WINDOW_CAPACITY = WindowMetric(
    "evald_window_capacity",
    "The number of pairs that a count window holds for each version.",
    ("window",),
    unit="pairs",
    basis="counts",
)
IDS_REUSED = Metric(
    "evald_ids_reused",
    "1 while many predictions reuse the id of another, so that cost and quality are withheld.",
    unit="flag",
)
SCORES_CONTRADICTED = WindowMetric(
    "evald_scores_contradicted",
    "1 if the scores cannot mean what the config says, so that the metrics that need them are "
    "withheld.",
    (*_WINDOW, "reason"),
    unit="flag",
    basis="counts",
)
SERIES_OMITTED = WindowMetric(
    "evald_series_omitted",
    "1 for a family of metrics that is left out to keep the monitor within its limit on series.",
    (*_WINDOW, "family"),
    unit="flag",
)
LABEL_DELAY = WindowMetric(
    "evald_label_delay_seconds",
    "The 50th, 90th or 99th percentile of the time from a prediction to its label, to within 3%.",
    ("window", "percentile"),
    unit="seconds",
    basis="counts",
)
LABELS_ONE_SIDED = Metric(
    "evald_labels_one_sided",
    "1 if the latest labels all have one class, and the config has no `default_label`.",
    unit="flag",
)
DECISION_UNLABELLED = Metric(
    "evald_decision_unlabelled",
    "1 if the latest predictions with this decision get no labels while others do, and the config "
    "does not explain that.",
    ("predicted",),
    unit="flag",
)

# Incidents
COST_SPIKE = Metric(
    "evald_cost_spike",
    "1 while a cost spike is open, which is a rise in cost that is severe enough to page.",
    unit="flag",
)
SPIKE_EVIDENCE = Metric(
    "evald_cost_spike_evidence",
    "The evidence that the cost has risen. A cost spike opens when it reaches 1.",
    unit="number",
)
CELL_EVIDENCE = Metric(
    "evald_cell_spike_evidence",
    "The evidence that this kind of error has become more frequent, whatever it costs, for the 12 "
    "costliest kinds. 1 is conclusive.",
    ("actual", "predicted"),
    unit="number",
)
SPIKE_RISE = Metric(
    "evald_cost_spike_rise",
    "The cost that the open spike or rise adds to an event. A label is * if the rise is not "
    "confined to one of its values.",
    ("version", "actual", "predicted"),
    unit="cost per event",
)
SPIKE_SLICE = Metric(
    "evald_cost_spike_slice",
    "During a spike or rise that is confined to one slice, that slice's share of the costly pairs.",
    ("dimension", "value"),
    unit="ratio",
)
INPUT_CHANGE = Metric(
    "evald_input_change",
    "1 while an input change is open, which means that an input of the model is unlike its own "
    "past.",
    unit="flag",
)
INPUT_CHANGE_EFFECT = Metric(
    "evald_input_change_effect",
    "The share of all decisions that the worst open input change has changed, at the least.",
    unit="ratio",
)
INCIDENT_SEGMENT = Metric(
    "evald_incident_segment",
    "1 for the field and value to which an open input change or rise in cost is confined.",
    ("kind", "field", "value"),
    unit="flag",
)
FEATURE_CHANGED = Metric(
    "evald_feature_changed",
    "1 for each feature of an open input change, with the kind of change.",
    ("feature", "change"),
    unit="flag",
)
FEATURE_MISSING = Metric(
    "evald_feature_missing_ratio",
    "The share of the last 24 hours' predictions in which this feature is missing.",
    ("feature",),
    unit="ratio",
)
FEATURE_PSI = Metric(
    "evald_feature_psi",
    "The population stability index of this feature's last 24 hours against its past. It needs "
    "100 sampled rows, and raises no alert.",
    ("feature",),
    unit="number",
)
FEATURES_LEARNING = Metric(
    "evald_features_learning",
    "The number of features that have too little history to be tested.",
    unit="features",
)
COST_RISE = Metric(
    "evald_cost_rise",
    "1 while a rise in cost is open that is too slow or too mild to page.",
    unit="flag",
)
DECISION_SHIFT = Metric(
    "evald_decision_shift",
    "1 while a decision is several times more or less frequent than usual, or all scores are the "
    "same.",
    unit="flag",
)
SHIFTED_DECISION = Metric(
    "evald_shifted_decision",
    "During a decision shift, 1 for its version and decision. The version is * if the shift is in "
    "several, and the decision is * if all scores are the same.",
    ("version", "predicted"),
    unit="flag",
)
SHIFTED_SLICE = Metric(
    "evald_shifted_slice",
    "During a decision shift, 1 for the slice to which it is confined.",
    ("dimension", "value"),
    unit="flag",
)
SLICE_SHIFT = Metric(
    "evald_slice_shift",
    "1 while a decision is several times more or less frequent than usual in one slice, on "
    "evidence that is strong enough to page.",
    unit="flag",
)
SLICE_CHANGE = Metric(
    "evald_slice_change",
    "1 while a decision is several times more or less frequent than usual in one slice, on "
    "evidence that is too weak to page.",
    unit="flag",
)
SLICE_ERRORS = Metric(
    "evald_slice_errors", "1 while one slice has several times its usual errors.", unit="flag"
)
SLICE_INCIDENT = Metric(
    "evald_slice_incident_ratio",
    "The slice's rate when its open incident was found, divided by its usual rate. `moved` is "
    "`alone` or `with_others`.",
    ("kind", "dimension", "value", "moved", "actual", "predicted"),
    unit="number",
)
LABEL_LOSS = Metric(
    "evald_label_loss",
    "1 while the predictions with some decision get far fewer labels than they used to.",
    unit="flag",
)
LABEL_LOSS_RATIO = Metric(
    "evald_label_loss_ratio",
    "The share of this decision's usual labels that was missing when the open label loss was "
    "found.",
    ("predicted",),
    unit="ratio",
)
INCIDENT_ACCEPTED = Metric(
    "evald_incident_accepted",
    "1 for three days after an incident has lasted so long that it became the new normal.",
    ("kind",),
    unit="flag",
)
ACCEPTED_DAILY_COST = Metric(
    "evald_accepted_daily_cost",
    "How much more the new normal costs than the old one, for three days after an incident became "
    "the new normal.",
    ("kind",),
    unit="cost per day",
)
INCIDENT_ONSET = Metric(
    "evald_incident_onset_timestamp_seconds",
    "When the open incident of this kind began.",
    ("kind",),
    unit="Unix time",
)
INCIDENT_NUMBER = Metric(
    "evald_incident_number",
    "The number of the incident of this kind that is `open`, or that has just been `accepted` as "
    "the new normal.",
    ("kind", "state"),
    unit="number",
)
INCIDENT_EXCESS = Metric(
    "evald_incident_excess_cost",
    "What the open incident has cost beyond the usual cost, allowing for labels that have not "
    "arrived yet.",
    ("kind",),
    unit="cost",
)
INCIDENT_EXCESS_LOW = Metric(
    "evald_incident_excess_cost_low",
    "The lower end of the 95% interval of a cost incident's excess cost.",
    ("kind",),
    unit="cost",
)
INCIDENT_EXCESS_HIGH = Metric(
    "evald_incident_excess_cost_high",
    "The upper end of the 95% interval of a cost incident's excess cost.",
    ("kind",),
    unit="cost",
)
DETECTABLE_RISE = Metric(
    "evald_detectable_cost_rise",
    "The smallest rise in all errors, as a share of the usual count, that would page if it lasted "
    "`1h` or `1d`.",
    ("lasting",),
    unit="ratio",
)
LEARNING = Metric(
    "evald_learning",
    "1 while this detector has too little history to raise an alert.",
    ("detector",),
    unit="flag",
)
READY = Metric(
    "evald_ready_timestamp_seconds",
    "When the `cost` or `decisions` detector should have learned enough, if the traffic stays as "
    "it has been.",
    ("detector",),
    unit="Unix time",
)
USUAL_COST = Metric(
    "evald_usual_cost",
    "The usual cost of a served prediction, learned from the history without its incidents.",
    unit="cost per event",
)

# Reported labels, where there is a default label
REPORTS = WindowMetric(
    "evald_reports",
    "With a `default_label`, the number of labels that were reported in the window for served "
    "predictions.",
    ("window",),
    unit="labels",
)
REPORT_COST = WindowMetric(
    "evald_report_cost",
    "With a `default_label`, the total cost of the labels that were reported in the window.",
    ("window",),
    unit="cost",
)
EXPECTED_REPORTS = WindowMetric(
    "evald_expected_reports",
    "With a `default_label`, the number of reports that past predictions and delays lead evald to "
    "expect in the window.",
    ("window",),
    unit="labels",
)
EXPECTED_REPORT_COST = WindowMetric(
    "evald_expected_report_cost",
    "With a `default_label`, what the expected reports would cost in total.",
    ("window",),
    unit="cost",
)

# Drift
SCORE_PSI = WindowMetric(
    "evald_score_psi",
    "The population stability index of the window's scores against this version's earlier scores.",
    _WINDOW,
    unit="number",
)
SCORE_DRIFT = Metric(
    "evald_score_drift",
    "1 while the last day's scores differ from this version's earlier ones by more than they "
    "usually vary.",
    ("version",),
    unit="flag",
)
DRIFT = Metric(
    "evald_drift",
    "1 for a day after a lasting rise in the mean `error_rate` or `score` is found, -1 after a "
    "fall, and otherwise 0.",
    ("signal",),
    unit="sign",
)
DRIFT_CHANGE = Metric(
    "evald_drift_change",
    "While a drift is reported, the signal's mean after the change minus its mean before.",
    ("signal",),
    unit="number",
)

# Outcomes that find no prediction
ORPHAN_RATIO = Metric(
    "evald_orphan_ratio",
    "The share of recent outcomes that have found no prediction.",
    unit="ratio",
)
ORPHAN_LIMIT = Metric(
    "evald_orphan_ratio_limit",
    "The share of outcomes that may find no prediction. It is `alerts.max_orphans`, or more after "
    "a first start or a gap.",
    unit="ratio",
)

NO_ID_MATCHED = Metric(
    "evald_no_id_matched",
    "1 if a hundred outcomes have arrived, and none has found a prediction.",
    unit="flag",
)

# Limits from the config, which the alert rules read
ALERT_WINDOW = WindowMetric(
    "evald_alert_window",
    "1 for the windows that the alert rules use as their `long` and their `short` window.",
    ("role", "window"),
    unit="flag",
    basis="counts",
)
BUDGET = Metric(
    "evald_cost_budget",
    "The config's `alerts.budget`, which is the highest acceptable average cost of a served "
    "prediction.",
    unit="cost per event",
)
AUC_FLOOR = Metric(
    "evald_roc_auc_floor",
    "The config's `alerts.min_auc`, which is the lowest acceptable AUC.",
    unit="ratio",
)
PRECISION_FLOOR = Metric(
    "evald_precision_floor",
    "The config's `alerts.min_precision`, which is the lowest acceptable precision of this class.",
    ("class",),
    unit="ratio",
)
RECALL_FLOOR = Metric(
    "evald_recall_floor",
    "The config's `alerts.min_recall`, which is the lowest acceptable recall of this class.",
    ("class",),
    unit="ratio",
)
COST_GAP_LIMIT = Metric(
    "evald_cost_gap_ratio_limit",
    "The config's `alerts.max_cost_gap`, which is how far the predicted cost may be from the real "
    "cost.",
    unit="ratio",
)
SILENCE_LIMIT = Metric(
    "evald_silence_limit_seconds",
    "The config's `alerts.max_silence`, which is how long the stream may deliver no event.",
    ("stream",),
    unit="seconds",
)
LAG_LIMIT = Metric(
    "evald_lag_limit_seconds",
    "The config's `alerts.max_lag`, which is how far the watermark may fall behind the present.",
    unit="seconds",
)
REJECTED_LIMIT = Metric(
    "evald_rejected_ratio_limit",
    "The config's `alerts.max_rejected`, which is the share of a stream's events that may be "
    "rejected.",
    unit="ratio",
)


# Multi-label monitors, in which `class` is the name of a label
def _for_each_label(metric: Metric, *, without: str | None = None) -> WindowMetric:
    """Returns the metric `evald_class_...`, which gives a binary metric for each label."""
    labels = [name for name in metric.labels if name != without]
    place = [name for name in labels if name in ("version", "window", "champion")]
    return WindowMetric(
        metric.name.replace("evald_", "evald_class_"),
        f"The same as `{metric.name}`, for one label of a multi-label monitor.",
        (*place, "class", *labels[len(place) :]),
        unit=metric.unit,
        families=metric.families if isinstance(metric, WindowMetric) else (),
        requires=[_is_multi_label],
    )


BY_LABEL: dict[Metric, WindowMetric] = {
    metric: _for_each_label(metric)
    for metric in (
        *(PAIRS, EFFECTIVE_PAIRS, CONFUSION, COST, EXPECTED_COST, SCORES_CONTRADICTED),
        *(THRESHOLD, THRESHOLD_ADVICE, BEST_THRESHOLD, BEST_THRESHOLD_SAVING, VERSION_VERDICT),
    )
}
CLASS_STATUS = _for_each_label(STATUS, without="version")
CLASS_PREDICTIONS = WindowMetric(
    "evald_class_predictions",
    "The number of the window's items for which this label was predicted.",
    _CLASS,
    unit="predictions",
    families=["decisions"],
    requires=[_is_multi_label],
)
MICRO_PRECISION, MICRO_RECALL, MICRO_F1 = (
    WindowMetric(
        metric.name.replace("evald_", "evald_micro_"),
        f"The same as `{metric.name}`, over the pairs of all labels together.",
        _WINDOW,
        unit=metric.unit,
        requires=[_is_multi_label],
    )
    for metric in (PRECISION, RECALL, F1)
)
AFFECTED_CLASS = Metric(
    "evald_affected_class",
    "1 for each label that has an open incident, or another finding, of this kind. The kind "
    "`learning` means that it cannot raise a cost incident yet.",
    ("kind", "class"),
    unit="flag",
)

WINDOW_METRICS: list[WindowMetric] = [
    entry
    for entry in [*globals().values(), *MACRO.values(), *BY_LABEL.values()]
    if isinstance(entry, WindowMetric)
]
