"""`evald reset`"""

from pathlib import Path

import click


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.argument("monitor")
@click.option("--yes", is_flag=True, help="Do not ask first.")
def reset(config: Path, monitor: str, yes: bool) -> None:
    """Delete one monitor's stored state, so that it starts afresh."""
    from evald.config.load import load_config
    from evald.errors import EvaldError
    from evald.pipeline import monitor_shelf
    from evald.state.rocks import RocksStore
    from evald.state.shelf import Shelf

    folder = load_config(config).state_dir
    if not folder.exists():
        raise EvaldError(f"there is no state in {folder}")
    with RocksStore(folder) as store:
        shelf = monitor_shelf(Shelf(store), monitor)
        if shelf.get("meaning") is None:
            raise EvaldError(f"there is no state for a monitor named {monitor!r} in {folder}")
        if not yes:
            click.confirm(f"Delete the windows and the waiting events of {monitor}?", abort=True)
        store.erase(shelf.prefix)
    click.echo(f"{monitor} will start afresh, from the oldest records that its topics still have.")
