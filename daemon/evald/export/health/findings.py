"""Judges one period from its report: is the model worth having, within its limits, and unchanged?

The most serious finding comes first, and is the headline of a saved page. That is favorable only
if the cost is known and nothing stands against it.

The report is the document of docs/reference/report.md. A pair is a prediction with its label.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from evald.config.monitor import Monitor
from evald.export.health.headline import Tone
from evald.export.health.stories import Story
from evald.export.health.wording import Wording, decided_as, format_number, isolated, where
from evald.gauges.status import Reason, Status
from evald.report.document import WITHHELD_BECAUSE
from metrics_core.intervals import Z_95

Row = Mapping[str, Any]

_TONE_ORDER = ("bad", "warn", "good", "plain")
_MIN_PAIRS_TO_PRAISE = 100
_COSTLY_SEGMENT_RATIO = 1.5
_MIN_PAIRS_OF_A_SEGMENT = 30


class Finding(NamedTuple):
    tone: Tone
    title: str
    detail: str
    view: str | None = None  # This view of the page has the evidence.


class ShownCost(NamedTuple):
    """Holds the cost of an event that can be trusted, with its 95% interval."""

    value: float
    low: float
    high: float
    is_estimated: bool


def shown_cost(metrics: Row) -> ShownCost | None:
    """Returns the measured or the estimated cost, as the status says, or else None."""
    is_estimated = metrics["status"] == Status.ESTIMATED
    name = "estimated_cost" if is_estimated else "expected_cost"
    if metrics[name] is None or metrics["status"] in (Status.IMMATURE, Status.WITHHELD):
        return None
    return ShownCost(metrics[name], metrics[f"{name}_low"], metrics[f"{name}_high"], is_estimated)


def findings(report: Row, stories: Sequence[Story], monitor: Monitor) -> list[Finding]:
    """Returns what stands out in a period, the most serious first. There is always something."""
    wording = Wording.of(monitor)
    problems = [
        *_against_no_model(report, wording),
        *_against_budget(report, monitor, wording),
        *_against_floors(report, monitor),
        *_incidents(stories, wording),
        *_changes(report, wording),
    ]
    problems.sort(key=lambda finding: _TONE_ORDER.index(finding.tone))
    doubt = _doubt(report)
    is_sound = not doubt and not any(finding.tone in ("bad", "warn") for finding in problems)
    verdict = _praise(report, monitor, wording) if is_sound else doubt
    serious = [finding for finding in problems if finding.tone in ("bad", "warn")]
    return [
        *serious,
        *([verdict] if verdict else []),
        *problems[len(serious) :],
        *_sources_of_cost(report, wording),
    ]


def _doubt(report: Row) -> Finding | None:
    """Returns why the period's cost is not known, or cannot be trusted."""
    if report["status"] == Status.WITHHELD:
        detail = f"It is withheld because {WITHHELD_BECAUSE[report['withheld']]}."
        return Finding("warn", "Cost unknown", detail)
    if not report["predictions"] and not report["pairs"]:
        return Finding("plain", "Nothing in this period", "It has no predictions and no labels.")
    if Reason.BIASED_FEED in report["reasons"]:
        detail = "They are not a fair sample, so the model may be worse than it looks."
        return Finding("warn", "The labels are incomplete", detail, "feed")
    if shown_cost(report) is not None:
        return None
    if report["pairs"]:
        detail = "Too few have arrived to say what this period has cost."
        return Finding("plain", "Waiting for labels", detail, "feed")
    detail = (
        f"None of its {report['predictions']:,} predictions has a label, so it has no cost yet."
    )
    return Finding("plain", "No labels in this period", detail, "feed")


def _praise(report: Row, monitor: Monitor, wording: Wording) -> Finding:
    """Returns the most that can be said for a period against which nothing stands."""
    cost, baseline, budget = shown_cost(report), report["baseline_cost"], monitor.alerts.budget
    assert cost is not None
    detail = _cost_sentence(cost, wording)
    if budget is not None:
        detail += f", within the budget of {wording.money(budget)}"
    if not cost.is_estimated:
        detail += f". With no model it would be {wording.money(baseline)}"
    if not cost.is_estimated and report["pairs"] >= _MIN_PAIRS_TO_PRAISE and cost.high < baseline:
        return Finding("good", "Better than no model", f"{detail}.")
    if cost.is_estimated:
        return Finding("plain", "Labels are still arriving", f"{detail}.", "feed")
    return Finding("plain", "Too few labels to judge", f"{detail}. That could be chance.")


def _cost_sentence(cost: ShownCost, wording: Wording) -> str:
    verb = "is an estimated" if cost.is_estimated else "is"
    return f"The cost {verb} {wording.per_event(cost.value)}"


def _against_no_model(report: Row, wording: Wording) -> Iterator[Finding]:
    """Compares the pairs with the best constant decision on the same pairs."""
    cost, baseline = report["expected_cost"], report["baseline_cost"]
    if cost is None or cost < baseline or cost == baseline == 0:
        return
    is_partial = Reason.LABELS_PENDING in report["reasons"]
    detail = (
        f"{'On the labels so far, the' if is_partial else 'The'} cost is "
        f"{wording.per_event(cost)}. Always taking the same decision would cost "
        f"{wording.money(baseline)}."
    )
    if report["expected_cost_low"] > baseline:
        yield Finding("warn" if is_partial else "bad", "Worse than no model", detail, "performance")
    elif not is_partial:
        yield Finding("warn", "No better than no model", detail, "performance")


def _against_budget(report: Row, monitor: Monitor, wording: Wording) -> Iterator[Finding]:
    cost, budget = shown_cost(report), monitor.alerts.budget
    if cost is not None and budget is not None and cost.value > budget:
        detail = f"{_cost_sentence(cost, wording)}, and the budget is {wording.money(budget)}."
        if cost.low > budget:
            yield Finding("bad", "Over budget", detail)
        else:
            yield Finding("warn", "Over budget", f"{detail} The excess could be chance.")
    elif cost is None and budget is not None and (report["expected_cost_low"] or 0) > budget:
        detail = (
            f"On the labels so far, the cost is {wording.per_event(report['expected_cost'])}, and "
            f"the budget is {wording.money(budget)}."
        )
        yield Finding("warn", "Over budget so far", detail)


def _against_floors(report: Row, monitor: Monitor) -> Iterator[Finding]:
    if Reason.LABELS_PENDING in report["reasons"]:
        return
    alerts = monitor.alerts
    for row in report["classes"]:
        floors = [
            ("AUC", row["roc_auc"], alerts.min_auc),
            ("Precision", row["precision"], alerts.min_precision.get(row["class"])),
            ("Recall", row["recall"], alerts.min_recall.get(row["class"])),
        ]
        for name, value, floor in floors:
            if value is not None and floor is not None and value < floor:
                detail = (
                    f"It is {value:.3f} for {isolated(row['class'])}, and the floor is {floor:g}."
                )
                yield Finding("warn", f"{name} under its floor", detail, "performance")
    auc, stderr = report["roc_auc"], report["roc_auc_stderr"]
    if auc is not None and stderr is not None and auc + Z_95 * stderr < 0.5:
        detail = f"The AUC is {auc:.3f}, and random scores would give 0.5."
        yield Finding("bad", "Scores worse than random", detail, "performance")


def _incidents(stories: Sequence[Story], wording: Wording) -> Iterator[Finding]:
    if not stories:
        return
    still_open = [story for story in stories if story.end is None]
    title = "1 incident" if len(stories) == 1 else f"{len(stories):,} incidents"
    if still_open:
        title += (
            ", still open" if len(still_open) == len(stories) else f", {len(still_open)} still open"
        )
    # The costs of incidents are not added up, because two of them can cover the same errors.
    worst = max(still_open or stories, key=lambda story: (story.has_paged, story.excess_cost or 0))
    opening = "The main one is " if len(stories) > 1 else ""
    detail = f"{opening}#{worst.number}: {worst.title}."
    if worst.excess_cost:
        detail += f" It has cost {wording.money(worst.excess_cost)} more than usual."
    is_urgent = any(story.has_paged for story in still_open)
    yield Finding("bad" if is_urgent else "warn", title, detail, "incidents")


def _changes(report: Row, wording: Wording) -> Iterator[Finding]:
    """Yields the differences from the compared period that are beyond chance."""
    for row in report["differences"]:
        now, before = row["value"], row["previous"]
        has_risen = now > before
        verb = "rose" if has_risen else "fell"
        if row["beyond_chance"] and row["metric"] == "expected_cost":
            detail = (
                f"It is {wording.per_event(now)}, and was {wording.money(before)} "
                "in the compared period. That is more than days usually differ."
            )
            # A cost that falls may only have lost its labels, so that is never a reason to relax.
            yield Finding("warn" if has_risen else "plain", f"The cost {verb}", detail)
        elif row["beyond_chance"] and row["metric"] == "roc_auc":
            detail = f"It is {now:.3f}, and was {before:.3f} in the compared period."
            yield Finding(
                "plain" if has_risen else "warn", f"The AUC {verb}", detail, "performance"
            )


def _sources_of_cost(report: Row, wording: Wording) -> Iterator[Finding]:
    """Names the segment and the kind of error that carry the cost, if any stands out."""
    overall, total = report["expected_cost"], report["cost"]
    if overall is None or overall <= 0:
        return
    standing_out = [
        row
        for row in report["slices"]
        if row["excess_cost"] is not None and row["pairs"] >= _MIN_PAIRS_OF_A_SEGMENT
        if row["expected_cost"] >= _COSTLY_SEGMENT_RATIO * overall
        if row["expected_cost_low"] > overall
    ]
    if row := max(standing_out, key=lambda row: row["excess_cost"], default=None):
        detail = (
            f"There it is {wording.per_event(row['expected_cost'])}, "
            f"{format_number(round(row['expected_cost'] / overall, 1))} times the average. That is "
            f"{row['share']:.0%} of the traffic and {row['cost'] / total:.0%} of the cost."
        )
        title = f"The cost is highest where {where(row['dimension'], row['value'])}"
        yield Finding("plain", title, detail, "segments")
    cell = report["cells"][0]
    if cell["cost"] > total / 2 and cell["actual"] != cell["predicted"]:
        title = f"Most of the cost arises when {decided_as(cell['actual'], cell['predicted'])}"
        detail = (
            f"That cost {wording.money(cell['cost'])}, and the total is {wording.money(total)}."
        )
        yield Finding("plain", title, detail, "performance")
