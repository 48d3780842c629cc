"""`evald init`"""

import click


@click.command()
def init() -> None:
    """Write a config from a sample of files or topics."""
    raise click.ClickException("not written yet")
