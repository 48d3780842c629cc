"""`evald replay`"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from evald.times import parse_duration

_FILE = click.Path(path_type=Path)


def _step(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    try:
        every = None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error
    if every == 0:
        raise click.BadParameter("a step must be longer than 0")
    return every


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    """--predictions, --outcomes and --monitor."""
    file = partial(click.option, type=_FILE, multiple=True, metavar="FILE")
    predictions = file("--predictions", help="In place of the config's source. May be repeated.")
    outcomes = file("--outcomes", help="Likewise. With several sources, give one each, in order.")
    monitor = click.option("--monitor", metavar="NAME", help="Only this monitor.")
    return predictions(outcomes(monitor(command)))


@click.command()
@click.argument("config", type=_FILE)
@file_options
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["table", "json", "prometheus", "openmetrics", "html"]),
    default="table",
    show_default=True,
)
@click.option(
    "--every", metavar="DURATION", callback=_step, help="Give the history too, in such steps."
)
def replay(
    config: Path,
    predictions: tuple[Path, ...],
    outcomes: tuple[Path, ...],
    monitor: str | None,
    format_name: str,
    every: int | None,
) -> None:
    """Evaluate files of past events: JSON Lines, CSV or Parquet."""
    from evald.config.load import load_config
    from evald.replay.plan import make_plans
    from evald.replay.run import run_replay

    if every and format_name == "prometheus":
        raise click.UsageError("a scrape holds one moment: use --every with --format openmetrics")
    loaded = load_config(config)
    plans = make_plans(loaded, monitor, {"predictions": predictions, "outcomes": outcomes})
    run_replay(loaded, plans, format_name, every)
