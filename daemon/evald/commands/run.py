"""`evald run`"""

from pathlib import Path

import click


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    show_default=True,
)
def run(config: Path, log_format: str, log_level: str) -> None:
    """Evaluate live events, and serve the metrics and the page."""
    import logging

    from evald import logs
    from evald.errors import EvaldError

    logs.configure(log_format, log_level)
    try:
        _run(config)
    except EvaldError as error:
        for line in str(error).splitlines():
            logging.getLogger("evald").error("%s", line)
        raise SystemExit(1) from error


def _run(path: Path) -> None:
    from evald.config.load import load_config
    from evald.service.daemon import serve
    from evald.state.rocks import RocksStore

    config = load_config(path)
    config.check_runnable()
    feed = None
    if any(source.topic for monitor in config.monitors.values() for _, source in monitor.sources):
        from evald.kafka.feed import KafkaFeed

        feed = KafkaFeed(config)
    with RocksStore(config.state_dir) as store:
        serve(config, store, feed)
