"""The daemon's end of the feed: it starts the child, takes its deliveries and replaces it."""

import logging
import selectors
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection

from evald import logs
from evald.clock import WALL
from evald.config.root import Config
from evald.decode.columns import Events
from evald.errors import EvaldError
from evald.feed import Bookmark, Delivery
from evald.kafka.feed.health import health

log = logging.getLogger(__name__)

SILENCE_SECONDS = 60  # well above the time limits on the child's own requests
_HEARTBEAT_SECONDS = 0.4
_TELL_DURABLE_SECONDS = 1
_EXIT_SECONDS = 3
_MOST_DEATHS_A_MINUTE = 3


class KafkaFeed:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.monitors = frozenset(
            name
            for name, monitor in config.monitors.items()
            if any(source.topic for _, source in monitor.sources)
        )
        self._heartbeats: dict[str, Delivery] = {}  # the last delivery, less its news
        self._heard_at: dict[str, float] = {}  # from the child
        self._passed_on_at: dict[str, float] = {}
        self._durable: Mapping[str, Bookmark] = {}
        self._told_at = 0.0
        self._deaths: deque[float] = deque(maxlen=_MOST_DEATHS_A_MINUTE)

    def start(self, bookmarks: Mapping[str, Bookmark]) -> None:
        problem = "connecting to Kafka"
        for name in self.monitors:
            nothing = Events.none(self._config.monitors[name])
            self._note(Delivery(name, nothing, bookmarks[name], [], health(problem, {}), problem))
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.child", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # out of the reach of Ctrl-C
            )
        self._pipe = Connection(ours.detach())
        with suppress(OSError):  # `poll` will find that it died
            self._pipe.send((self._config, dict(bookmarks), logs.settings(), WALL.offset))

    def poll(self, timeout_seconds: float) -> Delivery | None:
        quietest = min(self._passed_on_at, key=self._passed_on_at.__getitem__)
        until_heartbeat = self._passed_on_at[quietest] + _HEARTBEAT_SECONDS - time.monotonic()
        try:
            if self._pipe.poll(max(0, min(timeout_seconds, until_heartbeat))):
                return self._note(self._pipe.recv())
        except (EOFError, OSError):
            self._replace_child()
        return self._heartbeat(quietest) if until_heartbeat <= timeout_seconds else None

    def committed(self, bookmarks: Mapping[str, Bookmark]) -> None:
        self._durable = dict(bookmarks)
        if time.monotonic() - self._told_at >= _TELL_DURABLE_SECONDS:
            self._tell_durable()

    def close(self) -> None:
        if not self._pipe.closed:
            self._tell_durable()
            self._end_child()

    def _note(self, delivery: Delivery) -> Delivery:
        name = delivery.monitor
        nothing = Events.none(self._config.monitors[name])
        self._heartbeats[name] = replace(delivery, events=nothing, gaps=[])
        self._heard_at[name] = self._passed_on_at[name] = time.monotonic()
        return delivery

    def _heartbeat(self, name: str) -> Delivery:
        last = self._heartbeats[name]
        self._passed_on_at[name] = now = time.monotonic()
        problem = "the process that reads Kafka has fallen silent"
        if now - self._heard_at[name] > SILENCE_SECONDS and last.problem != problem:
            log.warning("%s: %s", name, problem)
            self._heartbeats[name] = replace(last, health=health(problem, {}), problem=problem)
        return self._heartbeats[name]

    def _tell_durable(self) -> None:
        self._told_at = time.monotonic()
        with selectors.PollSelector() as room, suppress(OSError):
            room.register(self._pipe, selectors.EVENT_WRITE)
            if room.select(0):
                self._pipe.send(self._durable)

    def _end_child(self) -> int:
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            return self._child.wait(_EXIT_SECONDS)
        self._child.kill()
        return self._child.wait()

    def _replace_child(self) -> None:
        code = self._end_child()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        self._deaths.append(time.monotonic())
        if len(self._deaths) == _MOST_DEATHS_A_MINUTE and self._deaths[-1] - self._deaths[0] < 60:
            raise EvaldError(f"the process that reads Kafka keeps dying: this time it {how}")
        log.error("the process that reads Kafka %s; starting another", how)
        self.start({name: last.bookmark for name, last in self._heartbeats.items()})
