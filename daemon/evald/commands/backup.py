"""`evald backup`"""

from pathlib import Path

import click


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.argument("folder", type=click.Path(path_type=Path))
def backup(config: Path, folder: Path) -> None:
    """Copy the state, even while evald runs, to a new folder."""
    from evald.config.load import load_config
    from evald.state.backup import back_up

    back_up(load_config(config).state_dir, folder)
    click.echo(f"The state is copied to {folder}, which works as a `state_dir`.")
