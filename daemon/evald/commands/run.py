"""Defines `evald run`, which starts a single daemon or one node of a cluster.

Errors are logged and not printed, so that they follow --log-format like every other line.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from evald.config.root import Config
    from evald.service.seeding import BackgroundSeed
    from evald.state.store import Store


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.option(
    "--seed", is_flag=True, help="First replay the files of each monitor that has no state."
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="Write each line of the log as text, or as a JSON object.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    show_default=True,
    help="The least severe messages to log.",
)
def run(config: Path, seed: bool, log_format: str, log_level: str) -> None:
    """Evaluate live events, and serve the metrics and the page.

    SIGHUP applies an edited config.
    """
    import logging
    import signal

    from evald import logs
    from evald.errors import EvaldError

    # A reload that is requested before the config is first read must not kill the process.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    logs.configure(log_format, log_level)
    try:
        _run(config, seed)
    except EvaldError as error:
        for line in str(error).splitlines():
            logging.getLogger("evald").error("%s", line)
        raise SystemExit(1) from error


def _run(path: Path, seed: bool) -> None:
    """Loads the config, opens the state, and serves until the process is told to stop.

    To *seed* a monitor is to replay its files as its history. The other monitors run meanwhile, and
    the event source leaves out those that are being seeded.
    """
    from evald.errors import EvaldError
    from evald.service.reloading import ConfigFile, create_event_source
    from evald.service.serving import refuse_cluster_node_folder, serve
    from evald.state.rocks import RocksStore

    file = ConfigFile(path, seed)
    config = file.read()
    if config.cluster and seed:
        raise EvaldError(
            "a cluster is seeded once, before its nodes start: use `evald adopt --seed`"
        )
    with RocksStore(config.state_dir) as store:
        if config.cluster:
            from evald.cluster.node import run_node

            return run_node(config, store, file)
        refuse_cluster_node_folder(config, store)
        background = _background_seed(config, store) if seed else None
        feed = create_event_source(config, leaving_out=background.monitors if background else ())
        return serve(config, store, feed, file=file, seed=background)


def _background_seed(config: "Config", store: "Store") -> "BackgroundSeed | None":
    """Prepares to replay the files of the monitors that have no state, if there are any."""
    from functools import partial

    from evald.clock import wall_clock
    from evald.replay.seed import monitors_to_seed, seed_beside_daemon
    from evald.service.seeding import BackgroundSeed

    if not (names := monitors_to_seed(config, store)):
        return None
    # The daemon queues these monitors' posted events from this time on. The seed ends no
    # prediction's wait after it, because the label may be in that queue.
    started = wall_clock()
    return BackgroundSeed(names, partial(seed_beside_daemon, config, store, names, started))
