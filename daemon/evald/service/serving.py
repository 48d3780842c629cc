"""A daemon's life: its start, its web server, its signals and its reloads."""

import gc
import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from evald.clock import WALL, machine_time
from evald.config.root import Config
from evald.errors import EvaldError
from evald.feed import Feed
from evald.service.daemon import Daemon
from evald.service.reloading import ConfigFile
from evald.state.keyspace import Keyspace
from evald.state.store import Store
from evald.times import DAY, format_duration

if TYPE_CHECKING:
    from evald.service.web import WebServer

log = logging.getLogger(__name__)

_DOUBT_AT_START_SECONDS = 15


def serve(
    config: Config,
    store: Store,
    feed: Feed | None,
    is_ready: Callable[[], bool] = lambda: True,
    file: ConfigFile | None = None,
) -> None:
    """Runs until SIGTERM or SIGINT. It takes input, but does not listen, until `is_ready`.

    With a `file`, SIGHUP applies what that then holds.
    """
    _outlast_a_step(Keyspace(store))
    daemon = Daemon(config, store, feed)
    with ExitStack() as running:
        running.enter_context(_stopping_on_signals(daemon))
        daemon.start_feed()
        running.callback(daemon.close_feed)
        from evald.service.web import WebServer  # a tenth of a second, while the feed gets going

        daemon.catch_up(is_ready)
        server = WebServer(
            config, lambda: daemon.latest, daemon.inbox, daemon.queries, daemon.pulse
        )
        running.enter_context(server)
        log.info("listening on %s", server.address)
        gc.freeze()  # spares the collector all that was imported
        daemon.run(lambda: _reload(file, store, daemon, server) if file and file.is_due else None)
    log.info("stopped, with everything saved")


def _reload(file: ConfigFile, store: Store, daemon: Daemon, server: "WebServer") -> None:
    try:
        config = file.read_again(daemon.config, store)
        switch_server = server.prepare(config)
    except EvaldError as error:
        daemon.is_config_refused = True
        for line in f"the config is refused, and the old one goes on: {error}".splitlines():
            log.error("%s", line)
        return
    daemon.reconfigure(config)
    switch_server()
    log.info("the config is reloaded from %s", file.path)


def _outlast_a_step(root: Keyspace) -> None:
    """A new process cannot tell a long stop from a step of the clock, except by its lasting."""
    saved_at = root.get("saved_at")
    if saved_at is not None and (away := machine_time() - saved_at) > DAY:
        message = "the last checkpoint seems %s old; waiting %d s to see whether the clock holds"
        log.warning(message, format_duration(away), _DOUBT_AT_START_SECONDS)
        time.sleep(_DOUBT_AT_START_SECONDS)
    WALL.follow_machine()


@contextmanager
def _stopping_on_signals(daemon: Daemon) -> Iterator[None]:
    def stop(*_: object) -> None:
        daemon.stopping = True

    before = {number: signal.signal(number, stop) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
