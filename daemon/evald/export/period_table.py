"""Periods for a person at a terminal."""

from collections.abc import Sequence

from evald.export.terminal import grid, number, paragraph, rate, with_error
from evald.gauges.calendar import Calendar, moment_of
from evald.gauges.periods import Period
from evald.times import DAY, MINUTE

_TITLES = ["Cost per event", "Total cost", "Pairs", "Coverage", "Precision", "Recall", "ROC AUC"]
_REASONS = {
    "ids_reused": "ids are reused",
    "crowded": "there were too many versions or slices to keep apart",
    "scores_contradicted": "the scores cannot mean what the config takes them for",
    "coarse_scores": "most scores lie too close together for an AUC",
    "censored": "a decision hides the truth, and no holdout supplies it",
}


def render(rows: Sequence[Period], calendar: Calendar) -> str:
    lines = [
        [
            _start(row, calendar),
            with_error(number(row.expected_cost), row.expected_cost_stderr),
            number(row.cost),
            number(row.pairs),
            *map(rate, (row.coverage, row.precision, row.recall, row.roc_auc)),
        ]
        for row in rows
    ]
    heading = paragraph(f"Every {calendar}, in {calendar.zone}")
    notes = [
        line
        for reason in sorted({row.withheld for row in rows if row.withheld})
        for line in paragraph(f"Figures are left out where {_REASONS[reason]}.", "  ")
    ]
    return "\n".join(["", *heading, *grid([["From", *_TITLES], *lines]), *notes]) + "\n"


def _start(row: Period, calendar: Calendar) -> str:
    if row.start is None:
        return "no time"
    moment = moment_of(row.start, calendar.zone)
    if calendar.length % DAY == 0:
        return moment.date().isoformat()
    return f"{moment.date()} {moment:%H:%M}" + f":{moment:%S}" * bool(calendar.length % MINUTE)
