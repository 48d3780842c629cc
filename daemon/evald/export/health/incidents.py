"""The notices of open incidents: since when, at what cost, and what carries it."""

from collections.abc import Iterator

from evald.export.health.notice import Notice, Report, moment, notice, number

_ANY = "*"


def incident_notices(report: Report) -> Iterator[Notice]:
    is_misled = report.get("labels_one_sided") or report.get("ids_reused")
    for kind, alert in [("cost_spike", "EvaldCostSpike"), ("cost_rise", "EvaldCostRising")]:
        if report.get(kind) and not is_misled:
            detail = " ".join([*_course(report, kind), *_carriers(report)])
            yield notice(alert, detail, _step(report))
    if report.get("decision_shift"):
        detail = " ".join([*_course(report, "decision_shift"), *_shifts(report)])
        yield notice("EvaldDecisionsShifted", detail)


def _course(report: Report, kind: str) -> Iterator[str]:
    if (onset := report.get("incident_onset_timestamp_seconds", {}).get(kind)) is not None:
        yield f"It began about {moment(onset)}."
    if (excess := report.get("incident_excess_cost", {}).get(kind)) is not None:
        yield f"It has cost {number(excess)} more than usual so far."


def _carriers(report: Report) -> Iterator[str]:
    for version, matrix in report.get("cost_spike_rise", {}).items():
        where = "" if version == _ANY else f" in version {version}"
        for actual, row in matrix.items():
            for predicted, rise in row.items():
                cell = (
                    "" if actual == _ANY else f", mostly where {actual} is decided as {predicted}"
                )
                yield f"It adds {number(rise)} to the cost of an event{where}{cell}."
    for dimension, shares in report.get("cost_spike_slice", {}).items():
        for value, share in shares.items():
            yield f"{share:.0%} of the costly pairs have {dimension} {value}."


def _step(report: Report) -> str | None:
    steps = []
    if report.get("cost_spike_slice"):
        steps.append("Look at that slice's traffic for an attack or a broken feature.")
    if report.get("cost_spike_rise", {}).keys() - {_ANY}:
        steps.append("If it began with that version's rollout, roll it back.")
    return " ".join(steps) or None


def _shifts(report: Report) -> Iterator[str]:
    for version, decisions in report.get("shifted_decision", {}).items():
        for decision in decisions:
            if decision == _ANY:
                yield f"Every score of version {version} is the same."
            else:
                yield f"In version {version}, the share of {decision} is severalfold off its usual."
