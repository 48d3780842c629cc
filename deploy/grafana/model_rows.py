"""The panels about the model: its cost, its quality, and what to do about them."""

from typing import Any

from grafana_foundation_sdk.builders.common import TableSortByFieldState

from deploy.grafana.panels import (
    bars,
    curves,
    dashed,
    figures,
    listing,
    look,
    scatter,
    square,
    trend,
)
from deploy.grafana.promql import of_monitor, of_version, of_window, side_by_side

_COST = of_version("evald_expected_cost")
_MARGIN = f"1.96 * {of_version('evald_expected_cost_stderr')}"


def cost() -> list[Any]:
    return [
        figures(
            "Cost of an event",
            "A figure that is undefined or not configured is left out, and never shown as 0.",
            {
                "Now": _COST,
                "± (95%)": _MARGIN,
                "Budget": of_monitor("evald_cost_budget"),
                "Baseline": of_version("evald_baseline_cost"),
                "Under the priors": of_version("evald_prior_expected_cost"),
            },
            width=14,
        ),
        figures(
            "In the window",
            "The cost paid is that of all served versions, without shadows.",
            {
                "Cost": of_version("evald_cost"),
                "Cost paid": of_window("evald_paid_cost"),
                "Pairs": of_version("evald_pairs"),
                "Effective pairs": of_version("evald_effective_pairs"),
            },
            width=10,
        ),
        trend(
            "Cost of an event over time",
            "With its 95% interval. The baseline is the best constant decision. The predicted "
            "cost needs no labels, but trusts the model's probabilities.",
            {
                "Cost": _COST,
                "Low": f"{_COST} - {_MARGIN}",
                "High": f"{_COST} + {_MARGIN}",
                "All served versions": of_window("evald_paid_expected_cost"),
                "Predicted": of_version("evald_predicted_cost"),
                "Budget": of_monitor("evald_cost_budget"),
                "Baseline": of_version("evald_baseline_cost"),
            },
            width=24,
        )
        .axis_soft_min(0)
        .override_by_name("Cost", look("blue"))
        .override_by_name("Low", look("blue", lineWidth=0))
        .override_by_name("High", look("blue", lineWidth=0, fillBelowTo="Low", fillOpacity=20))
        .override_by_name("All served versions", look("green", lineWidth=1))
        .override_by_name("Predicted", look("purple", lineWidth=1))
        .override_by_name("Budget", dashed("red"))
        .override_by_name("Baseline", dashed("gray")),
        bars(
            "Where the cost comes from",
            "The ten dearest cells, as truth → decision.",
            {
                "{{actual}} → {{predicted}}": "sort_desc(topk(10, "
                f"{of_version('evald_cell_cost', 'actual, predicted')} != 0))"
            },
        ),
        square(
            "Confusion matrix",
            "The weight in each cell. Rows are the truth, and columns the decision.",
            of_version("evald_confusion", "actual, predicted"),
            row="actual",
            column="predicted",
        ),
        trend(
            "Evidence of a spike",
            "For the monitor as a whole. EvaldCostSpike pages when the evidence reaches 1, and "
            "EvaldCostRising is a ticket for a mild rise that lasts.",
            {
                "Evidence": of_monitor("evald_cost_spike_evidence"),
                "Paging": of_monitor("evald_cost_spike"),
                "Rising": of_monitor("evald_cost_rise"),
            },
        )
        .axis_soft_max(1)
        .override_by_name("Evidence", look("blue"))
        .override_by_name("Paging", look("red", lineWidth=0, fillOpacity=20))
        .override_by_name("Rising", look("orange", lineWidth=0, fillOpacity=20)),
    ]


def quality() -> list[Any]:
    return [
        *(
            trend(
                name,
                "Each class against the rest. A gap means that it was undefined.",
                {"{{class}}": of_version(metric, "class")},
            ).max(1)
            for name, metric in [
                ("Precision", "evald_precision"),
                ("Recall", "evald_recall"),
                ("ROC AUC", "evald_roc_auc"),
            ]
        ),
        curves(
            "ROC curve",
            "The true-positive rate against the false-positive rate.",
            of_version("evald_roc_tpr", "class, fpr"),
            row="fpr",
            column="class",
        )
        .min(0)
        .max(1),
        scatter(
            "Calibration",
            "How often a probability came true, against that probability, in ten bins.",
            side_by_side(
                {
                    "Predicted": of_version("evald_calibration_predicted", "bin"),
                    "Came true": of_version("evald_calibration_observed", "bin"),
                    "Ideal": of_version("evald_calibration_predicted", "bin"),
                }
            ),
            row="bin",
            x="Predicted",
        )
        .min(0)
        .max(1)
        .override_by_name("Ideal", look("gray", show="lines")),
        trend(
            "Quality of the probabilities",
            "Lower is better. Raw scores have none of these.",
            {
                "Calibration error": of_version("evald_calibration_error"),
                "Brier score": of_version("evald_brier_score"),
                "Log loss": of_version("evald_log_loss"),
            },
        ),
    ]


def advice() -> list[Any]:
    rivals = {
        "Pairs": "evald_pairs",
        "Cost of an event": "evald_expected_cost",
        "Less the champion's": "evald_cost_difference",
        "Low": "evald_cost_difference_low",
        "High": "evald_cost_difference_high",
    }
    slices = {
        "Cost": "evald_slice_cost",
        "Pairs": "evald_slice_pairs",
        "Cost of an event": "evald_slice_expected_cost",
        "Error rate": "evald_slice_error_rate",
    }
    return [
        figures(
            "Threshold",
            "The cheapest is chosen on the window's older part, and judged on the newer part.",
            {
                "Configured": of_monitor("evald_threshold"),
                "Cheapest": of_version("evald_best_threshold"),
                "Saving on an event": of_version("evald_best_threshold_saving"),
                "Change in the share of positives": of_version(
                    "evald_best_threshold_positive_change"
                ),
            },
            width=24,
        ),
        curves(
            "Cost against threshold",
            "What an event would have cost at each threshold. For two classes.",
            side_by_side({"Cost of an event": of_version("evald_threshold_cost", "threshold")}),
            row="threshold",
            column="column",
        ),
        listing(
            "Slices",
            "The cost by the fields under `slices`, dearest first.",
            side_by_side({name: _by_slice(metric) for name, metric in slices.items()}),
            row="slice",
        ).sort_by([TableSortByFieldState().display_name("Cost").desc(True)]),
        trend(
            "Cost of an event, by version",
            "Shadows too.",
            {"{{version}}": of_window("evald_expected_cost", "version")},
        ),
        listing(
            "Versions against the champion",
            "Low and High are the ends of the 95% interval of the difference.",
            side_by_side({name: of_window(metric, "version") for name, metric in rivals.items()}),
            row="version",
        ),
    ]


def _by_slice(metric: str) -> str:
    series = of_version(metric, "dimension, value")
    return f'label_join({series}, "slice", ": ", "dimension", "value")'
