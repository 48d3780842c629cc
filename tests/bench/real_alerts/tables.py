"""Scores the replays against the truth, and writes the scores as Markdown tables.

docs/methods/alert-benchmark.md defines each column. Nothing here runs evald, so the tables can be
changed and printed again from the cache.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

import pandas as pd

from tests.bench.real_alerts.alerts import Alert, added, detections, pages, seconds, tickets
from tests.bench.real_alerts.baselines import BASELINES, alerts_at, calibrate
from tests.bench.real_alerts.cases import Case
from tests.bench.real_alerts.task import DAY, HOUR

_MONTH = 365.25 / 12 * DAY
_FIRST_WEEKS = 28 * DAY
_MAX_PAGES_A_MONTH = 1
_MAX_PAGES_IN_FIRST_WEEKS = 2
_EXCESS_TOLERANCE = 0.2


@dataclass
class Result:
    """What evald found in one case, with the truth and the result of the case's reference."""

    case: Case
    alerts: list[Alert]
    truth: dict[str, Any]
    hourly: pd.DataFrame
    reference: "Result | None"

    @property
    def episodes(self) -> list[dict[str, Any]]:
        return self.truth["episodes"]

    @cached_property
    def alarms(self) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
        """Each baseline's alarms on this stream and on its reference."""
        reference = self.reference.hourly
        return {
            name: (detector(self.hourly, reference), detector(reference, reference))
            for name, detector in BASELINES.items()
        }

    def detections(self, only_pages: bool = False) -> list[list[Alert]]:
        """Returns evald's alerts that detect each episode."""
        select = pages if only_pages else list
        alerts, reference = select(self.alerts), select(self.reference.alerts)
        return detections(alerts, reference, self.episodes, self.case.label_delay)

    def baseline_detections(self, name: str, only_pages: bool) -> list[list[Alert]]:
        """Returns a baseline's, when it may raise as many alerts on the reference as evald did."""
        alarms, reference_alarms = self.alarms[name]
        allowed = pages(self.reference.alerts) if only_pages else self.reference.alerts
        column = calibrate(reference_alarms, len(allowed))
        alerts = alerts_at(alarms, column)
        reference = alerts_at(reference_alarms, column)
        return detections(alerts, reference, self.episodes, self.case.label_delay)


def render(task: str, results: Sequence[Result]) -> str:
    """Returns all the tables of one task, without those that would have no rows."""
    references, controls, faults = (
        [result for result in results if result.case.role == role]
        for role in ("reference", "control", "fault")
    )
    blamed = faults + [result for result in controls if result.case.name == "mix_change"]
    tables = {
        "Streams without faults": list(map(calm_row, references)),
        "Controls": list(map(control_row, controls)),
        "Episodes alerted, and the median delay": list(detection_rows(faults, only_pages=False)),
        "Episodes paged, and the median delay": list(detection_rows(faults, only_pages=True)),
        "From the fix to the clear": [clearing_row(*group) for group in _each_and_all(faults)],
        "Excess cost": [excess_row(*group) for group in _each_and_all(faults)],
        "What the incidents name": [blame_row(*group) for group in _each_and_all(blamed)],
    }
    return "\n".join(
        f"### {task}: {title}\n\n{_markdown(rows)}" for title, rows in tables.items() if rows
    )


def calm_row(result: Result) -> dict[str, Any]:
    months = (result.truth["end"] - result.truth["start"]) / _MONTH
    first_weeks_end = result.truth["start"] + _FIRST_WEEKS
    paged, ticketed = pages(result.alerts), tickets(result.alerts)
    early_pages = sum(alert.fired < first_weeks_end for alert in paged)
    is_met = len(paged) / months <= _MAX_PAGES_A_MONTH and early_pages <= _MAX_PAGES_IN_FIRST_WEEKS
    return {
        "Case": result.case.name,
        "Pages a month": f"{len(paged) / months:.1f}",
        "Tickets a month": f"{len(ticketed) / months:.1f}",
        "Pages in the first four weeks": early_pages,
        "Tickets in them": sum(alert.fired < first_weeks_end for alert in ticketed),
        "Target met": _yes_or_no(is_met),
        "Incidents": _kinds(result.alerts),
    }


def control_row(result: Result) -> dict[str, Any]:
    alerts, reference = result.alerts, result.reference.alerts
    new_pages = added(pages(alerts), pages(reference))
    new_alerts = added(alerts, reference)
    return {
        "Case": result.case.name,
        "Pages": len(pages(alerts)),
        "Pages of its reference": len(pages(reference)),
        "Added pages": len(new_pages),
        "Added cost pages": sum(alert.subject == "cost" for alert in new_pages),
        "Added tickets": len(tickets(new_alerts)),
        "Added incidents": _kinds(new_alerts),
    }


def detection_rows(faults: Sequence[Result], only_pages: bool) -> Iterator[dict[str, Any]]:
    """Yields a row for each fault and one for all. The target is set for alerts, not for pages."""
    delays = {}
    for result in faults:
        found = {name: result.baseline_detections(name, only_pages) for name in BASELINES}
        found = {"evald": result.detections(only_pages)} | found
        delays[result.case.name] = {
            detector: [
                alerts[0].fired - episode["start"]
                for episode, alerts in zip(result.episodes, by_episode, strict=True)
                if alerts
            ]
            for detector, by_episode in found.items()
        }

    for name, results in _each_and_all(faults):
        episodes = [episode for result in results for episode in result.episodes]
        excess = sum(episode["excess_cost"] for episode in episodes)
        ratio = 1 + excess / sum(episode["reference_cost"] for episode in episodes)
        pooled = {
            detector: [delay for result in results for delay in delays[result.case.name][detector]]
            for detector in ("evald", *BASELINES)
        }
        row = {"Fault": name, "Cost": f"× {ratio:.2f}", "Of": len(episodes)}
        for detector, values in pooled.items():
            row[detector] = f"{len(values)} in {_median_hours(values)}" if values else 0
        yield row if only_pages else row | _against_best_baseline(pooled)


def _against_best_baseline(delays: dict[str, list[float]]) -> dict[str, str]:
    """Compares evald with the baseline that found the most episodes, or on a tie the quicker."""
    ours = delays["evald"]
    best = max(
        (delays[name] for name in BASELINES), key=lambda found: (len(found), -median(found or [0]))
    )
    is_twice_as_quick = bool(ours and best) and median(ours) <= median(best) / 2
    return {
        "As many": _yes_or_no(len(ours) >= len(best)),
        "In half the time": _yes_or_no(is_twice_as_quick) if best else "",
    }


def clearing_row(name: str, results: Sequence[Result]) -> dict[str, Any]:
    """Scores the page of each episode that cleared last, and the last of its cost pages."""
    waits, cost_waits, stop_errors = [], [], []
    for episode, alerts in _detected_episodes(results, only_pages=True):
        waits.append(_wait_after_fix(episode, alerts))
        if not (cost_pages := [alert for alert in alerts if alert.subject == "cost"]):
            continue
        cost_waits.append(_wait_after_fix(episode, cost_pages))
        last = max(cost_pages, key=lambda alert: alert.cleared)
        if (stopped := seconds(last.incident.get("stopped"))) is not None:
            stop_errors.append(abs(stopped - episode["end"]))
    after_fix = [wait for wait in waits if wait >= 0]
    return {
        "Fault": name,
        "Episodes paged": len(waits),
        "Cleared before the fix": len(waits) - len(after_fix),
        "Never cleared": waits.count(math.inf),
        "Median time after the fix": _median_hours(after_fix),
        "For cost pages alone": _median_hours([wait for wait in cost_waits if wait >= 0]),
        "Median error of `stopped`": _median_hours(stop_errors),
    }


def _wait_after_fix(episode: dict[str, Any], alerts: Sequence[Alert]) -> float:
    last = max(alerts, key=lambda alert: alert.cleared)
    # An incident that is accepted as the new normal has not seen the fix.
    return math.inf if last.incident["became_usual"] else last.cleared - episode["end"]


def excess_row(name: str, results: Sequence[Result]) -> dict[str, Any]:
    """Scores the costliest cost incident of each episode that really had an excess."""
    errors, covered = [], []
    for episode, alerts in _detected_episodes(results):
        priced = [
            alert.incident
            for alert in alerts
            if alert.subject == "cost" and alert.incident["excess_cost"] is not None
        ]
        truth = episode["excess_cost"]
        if not priced or truth <= 0:
            continue
        incident = max(priced, key=lambda incident: incident["excess_cost"])
        errors.append(incident["excess_cost"] / truth - 1)
        low, high = incident.get("excess_cost_low"), incident.get("excess_cost_high")
        if low is not None and high is not None:
            covered.append(low <= truth <= high)
    return {
        "Fault": name,
        "Episodes": len(errors),
        "Median error": f"{median(errors):+.0%}" if errors else "",
        "Median absolute error": f"{median(map(abs, errors)):.0%}" if errors else "",
        "Within 20%": sum(abs(error) <= _EXCESS_TOLERANCE for error in errors),
        "Interval holds the truth": f"{sum(covered)} of {len(covered)}" if covered else "",
    }


def blame_row(name: str, results: Sequence[Result]) -> dict[str, Any]:
    """Scores every incident that detects an episode. One wrong slice makes an answer wrong."""
    slices, versions = Counter(), Counter()
    for episode, alerts in _detected_episodes(results):
        for alert in alerts:
            named, version = alert.incident.get("slices") or {}, alert.incident.get("version")
            slices[_verdict(bool(named), named.items() <= episode["slices"].items())] += 1
            versions[_verdict(version is not None, version == episode["version"])] += 1
    verdicts = ("right", "silent", "wrong")
    return {
        "Fault": name,
        "Incidents": slices.total(),
        "Slice: right / silent / wrong": " / ".join(str(slices[key]) for key in verdicts),
        "Version: right / silent / wrong": " / ".join(str(versions[key]) for key in verdicts),
    }


def _verdict(is_named: bool, is_true: bool) -> str:
    if not is_named:
        return "silent"
    return "right" if is_true else "wrong"


def _detected_episodes(
    results: Iterable[Result], only_pages: bool = False
) -> Iterator[tuple[dict[str, Any], list[Alert]]]:
    for result in results:
        for episode, alerts in zip(result.episodes, result.detections(only_pages), strict=True):
            if alerts:
                yield episode, alerts


def _each_and_all(results: Sequence[Result]) -> list[tuple[str, Sequence[Result]]]:
    """Returns a named group for each result and, if there are several, one for them all."""
    groups = [(result.case.name, [result]) for result in results]
    return [*groups, ("**all**", results)] if len(results) > 1 else groups


def _kinds(alerts: Iterable[Alert]) -> str:
    counts = Counter(alert.incident["kind"] for alert in alerts)
    return ", ".join(f"{count} {kind}" for kind, count in counts.most_common())


def _median_hours(durations: Sequence[float]) -> str:
    if not durations:
        return ""
    middle = median(durations)
    return "never" if math.isinf(middle) else f"{middle / HOUR:.1f} h"


def _yes_or_no(is_met: bool) -> str:
    return "yes" if is_met else "**no**"


def _markdown(rows: Sequence[dict[str, Any]]) -> str:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)
