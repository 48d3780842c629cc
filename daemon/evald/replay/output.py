"""The formats of a replay. Each takes the monitors' runs and gives text, in pieces."""

import heapq
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from evald.config.root import Config
from evald.replay.evaluation import PERIOD, Evaluation
from evald.snapshot import Snapshot


def table(runs: Sequence[Evaluation], config: Config, every: int | None) -> Iterator[str]:
    from evald.export.step_table import StepTable
    from evald.export.table import render

    for index, run in enumerate(runs):
        yield "\n" * bool(index)
        if every is None:
            yield render(run.finish(), run.monitor)
            continue
        steps = StepTable(run.monitor, every)
        for snapshot in run.periods(every):
            steps.add(snapshot, PERIOD)
        yield render(run.finish(), run.monitor) + steps.render()


def json_text(runs: Sequence[Evaluation], config: Config, every: int | None) -> Iterator[str]:
    from evald.export.json_report import report

    if every is None:
        yield json.dumps(report(_final(runs)), indent=2) + "\n"
    else:
        yield from (json.dumps(report(snapshot)) + "\n" for snapshot in _history(runs, every))


def prometheus(runs: Sequence[Evaluation], config: Config, every: int | None) -> Iterator[str]:
    from evald.export.prometheus import render

    yield render(_final(runs)).decode()


def openmetrics(runs: Sequence[Evaluation], config: Config, every: int | None) -> Iterator[str]:
    from evald.export.openmetrics import render

    return render(
        snapshot
        for run in runs
        for snapshot in run.snapshots(run.timeline.steps(every) if every else ())
    )


def html(runs: Sequence[Evaluation], config: Config, every: int | None) -> Iterator[str]:
    from evald.export.page import render
    from evald.export.page.history import POINTS

    history = [] if every is None else list(_history(runs, every, POINTS - 1))
    shown = config.model_copy(update={"monitors": {run.name: run.monitor for run in runs}})
    yield render(_final(runs), shown, history)


FORMATS: dict[str, Callable[[Sequence[Evaluation], Config, int | None], Iterator[str]]] = {
    "table": table,
    "json": json_text,
    "prometheus": prometheus,
    "openmetrics": openmetrics,
    "html": html,
}


def _final(runs: Sequence[Evaluation]) -> Snapshot:
    return Snapshot([run.finish() for run in runs])


def _history(runs: Sequence[Evaluation], every: int, most: int = 0) -> Iterator[Snapshot]:
    """Every monitor's steps, in order of time. Past `most`, steps are passed over evenly."""
    timelines = []
    for run in runs:
        steps = run.timeline.steps(every)
        timelines.append(run.snapshots(steps[:: 1 + len(steps) // most] if most else steps))
    merged = heapq.merge(*timelines, key=lambda snapshot: snapshot.clock)
    for _, at_once in groupby(merged, key=lambda snapshot: snapshot.clock):
        yield Snapshot(list(at_once))
