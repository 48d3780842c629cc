"""Defines `evald report`, which asks a running daemon for the report of a span and prints it."""

import json
from functools import partial
from pathlib import Path

import click

from evald.commands.report_options import given_options, report_options
from evald.commands.send import connection_options


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.argument("monitor")
@report_options
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["table", "json"]),
    default="table",
    show_default=True,
    help="Print tables for a person, or JSON for a program.",
)
@connection_options
def report(
    config: Path,
    monitor: str,
    format_name: str,
    url: str | None,
    password_file: Path | None,
    **options: str | None,
) -> None:
    """Print a running evald's report for any span of time."""
    from evald.report.calendar import QueryError
    from evald.report.query import Query
    from evald.sdk.client import Client

    parameters = given_options(options)
    try:
        Query.parse(parameters)
    except QueryError as error:
        raise click.UsageError(str(error)) from error
    announce = partial(click.echo, err=True)
    with Client.from_config(config, url, password_file, on_retry=announce) as client:
        answer = client.report(monitor, **parameters)
    text = json.dumps(answer.to_dict(), indent=2) if format_name == "json" else str(answer)
    click.echo(text.encode(errors="backslashreplace"))
