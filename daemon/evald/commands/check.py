"""`evald check`"""

import click


@click.command()
def check() -> None:
    """Show how a config understands a sample of its sources."""
    raise click.ClickException("not written yet")
