"""The daemon's loop. One thread owns all state; the web server sees only snapshots and answers.

Nothing is acknowledged or shown before it is durable, so no counter goes back after a crash.
"""

import gc
import logging
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from evald.clock import WALL, machine_time, wall_clock
from evald.config.root import Config
from evald.decode.columns import Events
from evald.errors import EvaldError
from evald.feed import Bookmark, Feed
from evald.pipeline import Pipeline
from evald.service.fates import Fates
from evald.service.inbox import RELOADED, Inbox, StoppedError, Submission
from evald.service.monitoring import Monitoring
from evald.service.pulse import Pulse
from evald.service.queries import Queries
from evald.service.reloading import ConfigFile, feed_for
from evald.service.web import WebServer
from evald.snapshot import Metric, MonitorSnapshot, Snapshot
from evald.state.keyspace import Keyspace
from evald.state.store import Store
from evald.times import DAY, SECOND, format_duration

log = logging.getLogger(__name__)

STATE_BYTES = Metric("evald_state_bytes", "Size of the stored state.")
CLOCK_STEP = Metric(
    "evald_clock_step_seconds", "How far the machine's clock stepped, if it did in the last hour."
)
CONFIG_REFUSED = Metric(
    "evald_config_refused", "1 if the last reload was refused, so that an older config is in use."
)

_DOUBT_AT_START_SECONDS = 15
_CHECKPOINT_WRITES = 20_000
_PUBLISH_EVERY_SECONDS = 1.0
_MOST_TIME_IN_SNAPSHOTS = 0.15
_IDLE_SECONDS = 0.5
_HTTP_LATENCY_SECONDS = 0.05  # a request cannot wake a loop that is waiting on its feed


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
        daemon.catch_up(is_ready)
        server = WebServer(
            config, lambda: daemon.latest, daemon.inbox, daemon.queries, daemon.pulse
        )
        running.enter_context(server)
        log.info("listening on %s", server.address)
        gc.freeze()  # spares the collector all that was imported
        daemon.run(lambda: _reload(file, store, daemon, server) if file and file.is_due else None)
    log.info("stopped, with everything saved")


def _reload(file: ConfigFile, store: Store, daemon: "Daemon", server: WebServer) -> None:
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


class Daemon:
    def __init__(self, config: Config, store: Store, feed: Feed | None) -> None:
        self.inbox = Inbox()
        self.queries = Queries(self.inbox.wake)
        self.pulse = Pulse()
        self.stopping = False
        self.is_config_refused = False
        self._root = Keyspace(store)
        self._unapplied = deque[Submission]()
        self._unacknowledged: list[tuple[Submission, Fates]] = []
        self._publish_at = 0.0
        self._feed: Feed | None = None
        self._adopt(config, feed, kept={})

    def reconfigure(self, config: Config) -> None:
        """An edited monitor starts again from a checkpoint, as after a restart. The rest go on."""
        self._checkpoint()
        old, feed = self.config, feed_for(config)
        kept = {
            name: self._monitors[name]
            for name, monitor in config.monitors.items()
            if monitor is old.monitors.get(name)
            and (config.kafka == old.kafka or not monitor.pairs)
        }
        for name in self._monitors.keys() - kept.keys():
            self._monitors[name].close()
            self.queries.turn_away(name, RELOADED)
        self.inbox.admit_only(config.monitors)
        fed = self._fed | (feed.monitors if feed else frozenset())
        is_same_cluster = (config.kafka, config.schema_registry) == (old.kafka, old.schema_registry)
        self.is_config_refused = False
        if is_same_cluster and fed <= kept.keys():
            self._adopt(config, self._feed, kept)
        else:
            self.close_feed()
            self._adopt(config, feed, kept)
            self.start_feed()

    def start_feed(self) -> None:
        if self._feed is not None:
            self._feed.start(self.bookmarks())

    def close_feed(self) -> None:
        feed, self._feed = self._feed, None
        if feed is not None:
            feed.close()

    def bookmarks(self) -> dict[str, Bookmark]:
        return {name: self._monitors[name].bookmark for name in self._fed}

    def catch_up(self, is_ready: Callable[[], bool]) -> None:
        if is_ready():
            return
        while not is_ready() and not self.stopping:
            self._take_input()
        self._do_what_is_due()  # so that the first scrape already shows it all

    def run(self, between_turns: Callable[[], None] = lambda: None) -> None:
        why = "evald is stopping"
        try:
            while not self.stopping:
                self._take_input()
                self._do_what_is_due()
                between_turns()
            self._checkpoint()
        except EvaldError:
            why = "evald cannot write its state"
            raise
        finally:
            self.inbox.close(why)
            self.queries.close(why)
            for request in [*self._unapplied, *(each for each, _ in self._unacknowledged)]:
                request.durable.set_exception(StoppedError(why))

    def _adopt(self, config: Config, feed: Feed | None, kept: dict[str, Monitoring]) -> None:
        self.config = config
        self._fed: frozenset[str] = feed.monitors if feed else frozenset()
        self._takes_http = any(s.http for m in config.monitors.values() for _, s in m.sources)
        self._monitors: dict[str, Monitoring] = {
            name: kept.get(name)
            or Monitoring(name, monitor, self._root, name in self._fed, config.kafka)
            for name, monitor in config.monitors.items()
        }
        self._save()
        self.latest = self._snapshot()
        self._feed = feed

    def _take_input(self) -> None:
        self.pulse.beat()
        is_busy = self.queries or any(m.has_pairs_to_ship for m in self._monitors.values())
        if self._feed is None:
            self.inbox.wait(_HTTP_LATENCY_SECONDS if is_busy else _IDLE_SECONDS)
        else:
            timeout = _HTTP_LATENCY_SECONDS if self._takes_http or is_busy else _IDLE_SECONDS
            for delivery in self._feed.poll(timeout):
                monitor = self._monitors[delivery.monitor]
                monitor.note(delivery)
                self._apply(monitor, delivery.events, delivery.bookmark.clock)
        now = wall_clock()
        for name in self._monitors.keys() - self._fed:
            self._apply(self._monitors[name], self._monitors[name].no_events, now)
        self.inbox.turn_away_overdue(now, self._fed)

    def _apply(self, monitor: Monitoring, events: Events, clock: int) -> None:
        """Each request is applied alone, in its place among the feed's events, for its fates."""
        self._unapplied += self.inbox.take(monitor.name, max(clock, monitor.clock))
        is_feed_applied = events is monitor.no_events
        pause: Callable[[], None] = self._checkpoint
        while self._unapplied:
            request = self._unapplied[0]
            if not is_feed_applied:
                earlier, events = events.split(request.arrival)
                is_feed_applied = not len(events)
                # The feed's positions cover the later events too, so no checkpoint precedes them.
                pause = self._checkpoint if is_feed_applied else self.pulse.beat
                monitor.apply(earlier, request.arrival, pause)
            fates = monitor.apply_request(request.events, request.arrival, pause)
            self._unacknowledged.append((self._unapplied.popleft(), fates))
        monitor.apply(events, clock, pause=self._checkpoint)

    def _do_what_is_due(self) -> None:
        publish = time.monotonic() >= self._publish_at
        answer, is_full = self.queries.are_due, len(self._root.staged) >= _CHECKPOINT_WRITES
        if publish or answer or is_full or self._unacknowledged:
            self._checkpoint(with_clocks=publish)
        for monitor in self._monitors.values():
            monitor.ship()
        if publish:
            self._root.store.answer_backups()
            started = time.monotonic()
            self.latest = self._snapshot()
            took = time.monotonic() - started
            self._publish_at = started + max(_PUBLISH_EVERY_SECONDS, took / _MOST_TIME_IN_SNAPSHOTS)
        if answer:
            self.queries.take_turn(self._state)

    def _state(self, name: str) -> tuple[Pipeline, MonitorSnapshot]:
        if name not in self._monitors:
            raise StoppedError(RELOADED)
        [snapshot] = (monitor for monitor in self.latest.monitors if monitor.name == name)
        return self._monitors[name].pipeline, snapshot

    def _checkpoint(self, with_clocks: bool = True) -> None:
        self._save(with_clocks)
        while self._unacknowledged:
            request, fates = self._unacknowledged.pop()
            request.durable.set_result(fates)
        if self._feed is not None:
            self._feed.committed(self.bookmarks())

    def _save(self, with_clocks: bool = True) -> None:
        """A monitor whose clock alone has moved need not be saved until that is shown."""
        for monitor in self._monitors.values():
            if with_clocks or monitor.pipeline.has_news:
                monitor.save()
        self._root.put("saved_at", wall_clock())
        self._root.commit()
        for monitor in self._monitors.values():
            monitor.committed()
        self.pulse.beat()

    def _snapshot(self) -> Snapshot:
        monitors = self._monitors.values()
        return Snapshot(
            [monitor.snapshot() for monitor in monitors],
            [
                STATE_BYTES.sample(self._root.store.size_bytes()),
                CLOCK_STEP.sample(WALL.recent_step() / SECOND),
                CONFIG_REFUSED.sample(self.is_config_refused),
            ],
            [f"{monitor.name}: {monitor.problem}" for monitor in monitors if monitor.problem],
        )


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
