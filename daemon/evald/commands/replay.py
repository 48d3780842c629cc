"""Defines `evald replay`, which evaluates past events and prints a report.

A *pair* is a prediction joined to its label, the true class that an outcome reports. A *period* is
one step of the report's history, such as a day. With --by, a pair counts in the period of either
its label or its prediction.
"""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evald.commands.locations import location_of
from evald.commands.report_options import given_options, option_name, report_options

if TYPE_CHECKING:
    from evald.config.locations import Location
    from evald.report.query import Query

_FILE = click.Path(path_type=Path)
_SIGNAL_EXIT_BASE = 128  # Shells report death by a signal as this plus the signal's number.
# These formats have a use for only some of the options. The others take them all.
_STEP_OPTIONS = ("every", "time_zone")
_OPTIONS_BY_FORMAT = {
    "csv": (*_STEP_OPTIONS, "by", "from", "to", "version", "slice", "label"),
    "html": (*_STEP_OPTIONS, "by", "from", "to", "compare_from", "compare_to"),
    "json": _STEP_OPTIONS,
    "openmetrics": _STEP_OPTIONS,
    "prometheus": (),
}


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that `replay` and `check` share: --predictions, --outcomes and --monitor."""
    file = partial(click.option, type=location_of, multiple=True, metavar="FILE")
    predictions = file(
        "--predictions", help="Read this file in place of the config's source. May be repeated."
    )
    outcomes = file(
        "--outcomes",
        help="The same for outcomes. With several sources, give a file for each, in order.",
    )
    monitor = click.option("--monitor", metavar="NAME", help="Use only this monitor.")
    return predictions(outcomes(monitor(command)))


@click.command()
@click.argument("config", type=_FILE)
@file_options
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["table", "report", "csv", "json", "prometheus", "openmetrics", "html"]),
    default="table",
    show_default=True,
    help="What to print: the report, its periods, the windows' metrics, or the page.",
)
@click.option(
    "--every", metavar="PERIOD", help="Give the history too: by a duration, day, week or month."
)
@report_options
@click.option(
    "--pairs",
    type=_FILE,
    metavar="FILE",
    help="Write every pair to a .parquet, .csv or .jsonl file.",
)
def replay(
    config: Path,
    predictions: tuple[Location, ...],
    outcomes: tuple[Location, ...],
    monitor: str | None,
    format_name: str,
    pairs: Path | None,
    **options: str | None,
) -> None:
    """Evaluate past events: JSON, CSV, Parquet, Avro, workbooks or topics."""
    from evald.config.load import load_config
    from evald.replay.plan import make_plans
    from evald.replay.run import run_replay

    given = given_options(options)
    # The windows have no span, version or slice to choose, so such JSON can only be the report.
    if format_name == "json" and given and "every" not in given:
        format_name = "report"
    query = _query(given, format_name)
    settings = load_config(config)
    plans = make_plans(settings, monitor, {"predictions": predictions, "outcomes": outcomes})
    with unwinding_on_signals():
        run_replay(settings, plans, format_name, query, pairs)


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Turns SIGTERM and SIGHUP into a normal exit, so that temporary folders are removed.

    A signal that is being ignored, for example under nohup, stays ignored.
    """
    signals = (signal.SIGTERM, signal.SIGHUP)
    fatal = [number for number in signals if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda received, _: sys.exit(_SIGNAL_EXIT_BASE + received))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _query(given: dict[str, str], format_name: str) -> Query:
    """Parses --every and the options of a report, after checking that they suit the format."""
    from evald.report.calendar import QueryError
    from evald.report.query import Query

    if "every" in given and format_name == "prometheus":
        raise click.UsageError("a scrape has no history: use --every with --format openmetrics")
    if "every" in given and format_name == "report":
        raise click.UsageError("a report has one span: use --every with --format table or csv")
    for name in given:
        if name not in _OPTIONS_BY_FORMAT.get(format_name, given):
            formats = [text for text, names in _OPTIONS_BY_FORMAT.items() if name in names]
            choices = " or ".join(["table", *(formats or ["report"])])
            raise click.UsageError(f"{option_name(name)} needs --format {choices}")
    if format_name == "openmetrics" and given and "every" not in given:
        raise click.UsageError("--time-zone is about periods, so it needs --every")
    try:
        return Query.parse(given)
    except QueryError as error:
        raise click.UsageError(str(error)) from error
