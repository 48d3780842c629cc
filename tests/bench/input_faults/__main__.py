"""Measures how evald finds broken inputs in real streams, beside Evidently and NannyML.

docs/methods/input-benchmark.md describes the streams and the scores.
"""

import hashlib
import json
import math
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import click

from tests.bench.input_faults import streams
from tests.bench.real_alerts.alerts import seconds
from tests.bench.real_alerts.runs import TASKS, source_digest
from tests.bench.real_alerts.task import DAY, HOUR

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evald-tests" / "inputs"
_MONTH = 365.25 / 12 * DAY
_RIVALS_FIRST_DAY = 28

Row = dict[str, Any]


class Alert(NamedTuple):
    fired: float
    cleared: float
    features: list[str]
    segment: dict[str, list[str]] | None  # This is None for a tool that names no segments.


@click.command(help=__doc__)
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(TASKS)), default=["gate"])
@click.option("--seed", "seeds", multiple=True, type=int, default=[0], help="May be repeated.")
@click.option("--evidently", metavar="PYTHON", help="The Python of an environment that has it.")
@click.option("--nannyml", metavar="PYTHON", help="The Python of an environment that has it.")
@click.option("--days", default=1000, help="Compare the tools on only so many of the first days.")
@click.option("--results", metavar="NAME", help="Keep evald's incidents under this name.")
def main(
    tasks: Sequence[str], seeds: Sequence[int], days: int, results: str | None, **rivals: str | None
) -> None:
    results = results or source_digest()
    code = hashlib.sha256(Path(streams.__file__).read_bytes()).hexdigest()[:12]
    for task_name in tasks:
        folders = {seed: _CACHE / code / task_name / f"seed-{seed}" for seed in (None, *seeds)}
        missing = {seed: f for seed, f in folders.items() if not (f / "truth.json").exists()}
        task = TASKS[task_name]() if missing else None
        for seed, folder in missing.items():
            streams.write_stream(folder, task, seed)

        truths = [json.loads((folder / "truth.json").read_text()) for folder in folders.values()]
        alerts = [evald_alerts(folder, results) for folder in folders.values()]
        click.echo(f"## {task_name}\n\n{markdown(fault_rows(truths, alerts))}\n")
        start, end = truths[0]["start"], truths[0]["end"]
        rows = [tool_row("evald, whole stream", truths, alerts, start, end)]
        span = start + _RIVALS_FIRST_DAY * DAY, min(end, start + days * DAY)
        for tool, python in rivals.items():
            if python:
                found = [rival_alerts(tool, python, folder, days) for folder in folders.values()]
                rows.append(tool_row(tool, truths, found, *span))
        if len(rows) > 1:
            rows.insert(1, tool_row("evald", truths, alerts, *span))
        click.echo(f"{markdown(rows)}\n")


def evald_alerts(folder: Path, results: str) -> list[Alert]:
    command = [sys.executable, "-m", "evald", "replay", folder / "evald.yml", "--format", "json"]
    incidents = _cached(folder / f"evald-{results}.json", command)["monitors"]["model"]["incidents"]
    return [
        Alert(
            seconds(each["detected"]),
            seconds(each["end"]) or math.inf,
            each["features"],
            {name: [v] if isinstance(v, str) else v for name, v in each["segment"].items()},
        )
        for each in reversed(incidents)
        if each["kind"] == "input_change"
    ]


def rival_alerts(tool: str, python: str, folder: Path, days: int) -> list[Alert]:
    """Returns an alert for each day on which the tool flags any feature, at the day's end."""
    command = [python, Path(__file__).with_name("rivals.py"), tool, folder, str(days)]
    flags = _cached(folder / f"{tool}-{days}.json", command)
    return [Alert(time, time, features, None) for time, features in flags if features]


def _cached(path: Path, command: list[Any]) -> Any:
    if not path.exists():
        finished = subprocess.run(command, capture_output=True, text=True)
        if finished.returncode:
            raise click.ClickException(f"{command} failed:\n{finished.stderr[-3000:]}")
        path.write_text(finished.stdout)
    return json.loads(path.read_text())


def first_alert(episode: Row, alerts: Sequence[Alert], calm: Sequence[Alert]) -> Alert | None:
    """Returns the first alert that names the episode's feature, up to a day after its end.

    An alert does not count if the calm stream has one on that feature at that time too.
    """
    feature = episode["feature"]
    for alert in alerts:
        if feature in alert.features and episode["start"] <= alert.fired <= episode["end"] + DAY:
            same = (each for each in calm if each.fired <= alert.fired <= each.cleared)
            if not any(feature in each.features for each in same):
                return alert
    return None


def _outcomes(truths: list[Row], alerts: list[list[Alert]]) -> list[tuple[Row, Alert | None]]:
    """Pairs each episode with its alert. The first of both lists is the calm stream's."""
    return [
        (episode, first_alert(episode, found, alerts[0]))
        for truth, found in zip(truths, alerts, strict=True)
        for episode in truth["episodes"]
    ]


def fault_rows(truths: list[Row], alerts: list[list[Alert]]) -> list[Row]:
    by_fault: dict[str, list[tuple[Row, Alert | None]]] = {}
    for episode, alert in _outcomes(truths, alerts):
        by_fault.setdefault(episode["fault"], []).append((episode, alert))
    return [
        {
            "Fault": fault,
            "Named": _count(outcomes),
            "Median delay": _delay(outcomes),
            "Segment right": sum(bool(a and a.segment == e["segment"]) for e, a in outcomes),
        }
        for fault, outcomes in by_fault.items()
    ]


def tool_row(
    tool: str, truths: list[Row], alerts: list[list[Alert]], start: float, end: float
) -> Row:
    outcomes = [(e, a) for e, a in _outcomes(truths, alerts) if e["end"] + DAY <= end]
    calm = [alert for alert in alerts[0] if start < alert.fired <= end]
    return {
        "Tool": tool,
        "Named": _count(outcomes),
        "Median delay, all traffic": _delay([each for each in outcomes if not each[0]["segment"]]),
        "In a segment": _delay([each for each in outcomes if each[0]["segment"]]),
        "Calm alerts": f"{len(calm)} in {(end - start) / DAY:.0f} days",
        "A month": f"{len(calm) * _MONTH / (end - start):.1f}",
    }


def _count(outcomes: Sequence[tuple[Row, Alert | None]]) -> str:
    return f"{sum(alert is not None for _, alert in outcomes)} of {len(outcomes)}"


def _delay(outcomes: Sequence[tuple[Row, Alert | None]]) -> str:
    delays = [alert.fired - episode["start"] for episode, alert in outcomes if alert]
    return f"{median(delays) / HOUR:.1f} h" if delays else ""


def markdown(rows: Sequence[Row]) -> str:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


if __name__ == "__main__":
    main()
