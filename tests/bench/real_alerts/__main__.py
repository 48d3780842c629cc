"""Measures evald's alerts on real streams with injected faults, and prints Markdown tables.

docs/methods/alert-benchmark.md describes the streams, the cases and the scores.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from tests.bench.real_alerts.alerts import Alert
from tests.bench.real_alerts.cases import CASES, Case
from tests.bench.real_alerts.features import RunWithFeatures
from tests.bench.real_alerts.runs import TASKS, TUNING_TASKS, Run, source_digest
from tests.bench.real_alerts.tables import Result, render

_CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


@click.command(help=__doc__, epilog=f"The cases are {', '.join(CASES)}.")
@click.argument("case_names", nargs=-1, type=click.Choice(list(CASES)), metavar="[CASE]...")
@click.option(
    "--task",
    "tasks",
    multiple=True,
    type=click.Choice(list(TASKS)),
    default=list(TUNING_TASKS),
    help="May be repeated. The default is all but held_out.",
)
@click.option("--seed", default=0, show_default=True, help="Decides when and where faults strike.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="The replays to run at once.")
@click.option(
    "--results",
    metavar="NAME",
    help="Keep and reuse incidents under this name, and not under a digest of evald's source.",
)
@click.option("--features", is_flag=True, help="Watch the model's inputs too.")
@click.option("--build-only", is_flag=True, help="Print the cases' folders, and replay nothing.")
@click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    default=_CACHE_HOME / "evald-tests" / "alerts",
    show_default=True,
)
def main(
    case_names: tuple[str, ...],
    tasks: tuple[str, ...],
    seed: int,
    jobs: int,
    results: str | None,
    features: bool,
    build_only: bool,
    cache: Path,
) -> None:
    results = results or source_digest()
    cases = _with_references(case_names or tuple(CASES))
    run_type = RunWithFeatures if features else Run
    for task in tasks:
        runs = [run_type(cache, results, seed, task, case) for case in cases]
        for run in runs:
            run.build()
            if build_only:
                click.echo(run.folder)
        if not build_only:
            _replay_missing(runs, jobs)
            click.echo(render(task, _read_results(runs)))
    if not build_only:
        click.echo(f"To score these replays again after an edit: --results {results}", err=True)


def _with_references(names: tuple[str, ...]) -> list[Case]:
    """Returns the named cases and those needed to score them, each after its reference."""
    needed = set(names)
    for case in reversed(CASES.values()):
        if case.name in needed and case.role != "reference":
            needed.add(case.reference)
    return [case for case in CASES.values() if case.name in needed]


def _replay_missing(runs: list[Run], jobs: int) -> None:
    missing = [run for run in runs if not run.result_file.exists()]
    # Each worker has one child at a time, so that it can tell that child's CPU time.
    with ProcessPoolExecutor(jobs) as workers:
        for run, _ in zip(missing, workers.map(Run.replay, missing), strict=True):
            cpu = f"{run.result()['cpu_seconds']:.0f} s of CPU"
            click.echo(f"Replayed {run.task} {run.case.name} in {cpu}: {run.result_file}", err=True)


def _read_results(runs: list[Run]) -> list[Result]:
    results: dict[str, Result] = {}
    for run in runs:
        alerts = [Alert.from_incident(incident) for incident in run.result()["incidents"]]
        reference = results.get(run.case.reference)
        results[run.case.name] = Result(run.case, alerts, run.truth(), run.hourly(), reference)
    return list(results.values())


if __name__ == "__main__":
    main()
