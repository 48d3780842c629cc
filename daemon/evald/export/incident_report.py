"""Incidents as JSON, newest first. What is not known, or not confined, is null."""

from collections.abc import Iterable
from typing import Any

from evald.detectors.incidents import Incident
from evald.times import format_instant


def incident_report(incidents: Iterable[Incident]) -> list[dict[str, Any]]:
    return [_row(each) for each in sorted(incidents, key=lambda each: -each.detected)]


def _row(incident: Incident) -> dict[str, Any]:
    blame = incident.blame
    return {
        "number": incident.number,
        "kind": incident.kind,
        "onset": format_instant(incident.onset),
        "detected": format_instant(incident.detected),
        "end": None if incident.end is None else format_instant(incident.end),
        "became_usual": incident.is_accepted,
        "excess_cost": blame.excess_cost,
        "actual": blame.actual,
        "predicted": blame.predicted,
        "version": blame.version,
        "slices": {dimension: value for dimension, (value, _) in blame.slices.items()},
    }
