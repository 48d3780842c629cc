"""Defines `evald send`, which posts files to a running daemon. It fails if a record is rejected."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evald.commands.locations import location_of

if TYPE_CHECKING:
    from evald.config.locations import Location

_FILE = click.Path(path_type=Path)


def connection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that say how to reach the daemon, which `evald report` shares."""
    url = click.option(
        "--url", metavar="URL", help="The daemon's URL, if not the config's `listen`."
    )
    password_file = click.option(
        "--password-file",
        type=_FILE,
        metavar="FILE",
        help="The password for a Basic login, with --url https://USER@HOST.",
    )
    return url(password_file(command))


@click.command()
@click.argument("config", type=_FILE)
@click.argument("monitor")
@click.option(
    "--predictions",
    type=location_of,
    multiple=True,
    metavar="FILE",
    help="A file of predictions, which are sent first. May be repeated.",
)
@click.option(
    "--outcomes",
    type=location_of,
    multiple=True,
    metavar="FILE",
    help="A file of outcomes. May be repeated.",
)
@click.option("--overrule", is_flag=True, help="These labels replace even newer ones.")
@click.option("--withdraw", is_flag=True, help="Retract the labels that these files gave.")
@connection_options
@click.option(
    "--patience",
    type=click.IntRange(0),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="How long to keep trying one request.",
)
def send(
    config: Path,
    monitor: str,
    predictions: tuple[Location, ...],
    outcomes: tuple[Location, ...],
    overrule: bool,
    withdraw: bool,
    url: str | None,
    password_file: Path | None,
    patience: int,
) -> None:
    """Post files of events to a running evald, and say what became of them."""
    from evald.config.load import load_config
    from evald.errors import EvaldError
    from evald.files.folders import files_at
    from evald.replay.diagnosis import rejection_summary
    from evald.replay.plan import chosen_monitors
    from evald.replay.progress import progress_bar
    from evald.sdk.client import Client
    from evald.sdk.posting import Undo
    from evald.sender import Upload

    if not (predictions or outcomes):
        raise click.UsageError("give --outcomes FILE or --predictions FILE")
    if overrule and withdraw:
        raise click.UsageError("give --overrule or --withdraw, not both")
    correction: Undo | None = "overrule" if overrule else "withdraw" if withdraw else None
    if correction and predictions:
        raise click.UsageError(f"--{correction} is for --outcomes only")
    settings = load_config(config)
    # This looks the monitor up, or fails with the valid names. `has_files` says that the command
    # line names files, which matters only to commands whose monitor is optional.
    [chosen] = chosen_monitors(settings, monitor, has_files=True).values()
    uploads = []
    if predictions:
        uploads.append((Upload(monitor, chosen, "predictions", correction), predictions))
    if outcomes:
        uploads.append((Upload(monitor, chosen, "outcomes", correction), outcomes))

    announce = partial(click.echo, err=True)
    with Client.from_config(
        settings, url, password_file, patience_seconds=patience, on_retry=announce
    ) as client:
        for upload, paths in uploads:
            size = sum(file.size_bytes or 0 for path in paths for file in files_at(path))
            try:
                with progress_bar("Sending", size) as advance:
                    for path in paths:
                        upload.send(client, path, advance)
            finally:  # Even after a failure, the user needs to know what got through.
                for line in rejection_summary(upload.rejections):
                    click.echo(line, err=True)
                click.echo("\n".join(upload.summary()))
    if any(upload.rejected for upload, _ in uploads):
        raise EvaldError("some records were rejected. Fix them, and send the file again")
