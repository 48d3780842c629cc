"""The daemon's end of the feed: it starts the child, takes its deliveries and replaces it."""

import logging
import signal
import socket
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from evald import logs
from evald.clock import WALL
from evald.config.root import Config
from evald.decode.columns import Events
from evald.errors import EvaldError
from evald.feed import Bookmark, Delivery
from evald.kafka.feed.health import health
from evald.kafka.feed.pipe import Pipe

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
        # Silence is measured in time spent listening, so that a busy daemon blames no child.
        self._listened_seconds = 0.0
        self._heard_at: dict[str, float] = {}
        self._silences = Counter[str]()  # since the monitor's clock last moved
        self._passed_on_at: dict[str, float] = {}
        self._durable: Mapping[str, Bookmark] = {}
        self._told_at = 0.0
        self._deaths: deque[float] = deque(maxlen=_MOST_DEATHS_A_MINUTE)

    def start(self, bookmarks: Mapping[str, Bookmark]) -> None:
        self._start_child(bookmarks, "connecting to Kafka")

    def poll(self, timeout_seconds: float) -> list[Delivery]:
        if silent := next(filter(self._is_silent, self.monitors), None):
            self._replace_stuck_child(silent)
        quietest = min(self._passed_on_at, key=self._passed_on_at.__getitem__)
        until_heartbeat = self._passed_on_at[quietest] + _HEARTBEAT_SECONDS - time.monotonic()
        try:
            if delivery := self._listen(max(0, min(timeout_seconds, until_heartbeat))):
                if delivery.bookmark.clock > self._heartbeats[delivery.monitor].bookmark.clock:
                    del self._silences[delivery.monitor]
                return [self._note(delivery)]
        except EOFError:
            self._replace_dead_child()
        if until_heartbeat > timeout_seconds:
            return []
        self._passed_on_at[quietest] = time.monotonic()
        return [self._heartbeats[quietest]]

    def wake(self) -> None:
        with suppress(AttributeError):  # it has not started
            self._pipe.wake()

    def committed(self, bookmarks: Mapping[str, Bookmark]) -> None:
        self._durable = {**self._durable, **bookmarks}
        is_due = time.monotonic() - self._told_at >= _TELL_DURABLE_SECONDS
        if is_due and not self._pipe.is_clogged:
            self._tell_durable()

    def close(self) -> None:
        if not self._pipe.is_closed:
            self._tell_durable()
            self._end_child()

    def _start_child(self, bookmarks: Mapping[str, Bookmark], problem: str) -> None:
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
        self._pipe = Pipe(ours)
        self._pipe.send((self._config, dict(bookmarks), logs.settings(), WALL.offset))

    def _note(self, delivery: Delivery) -> Delivery:
        name = delivery.monitor
        nothing = Events.none(self._config.monitors[name])
        self._heartbeats[name] = replace(delivery, events=nothing, gaps=[])
        self._heard_at[name], self._passed_on_at[name] = self._listened_seconds, time.monotonic()
        return delivery

    def _listen(self, timeout_seconds: float) -> Delivery | None:
        started = time.monotonic()
        delivery: Delivery | None = self._pipe.receive(timeout_seconds)
        self._listened_seconds += min(time.monotonic() - started, timeout_seconds)
        return delivery

    def _is_silent(self, name: str) -> bool:
        """Each child gets twice as long as the last, so that work that is only slow gets done."""
        patience = SILENCE_SECONDS * 2.0 ** self._silences[name]
        return self._listened_seconds - self._heard_at[name] > patience

    def _tell_durable(self) -> None:
        self._told_at = time.monotonic()
        self._pipe.send(self._durable)

    def _end_child(self) -> int:
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            return self._child.wait(_EXIT_SECONDS)
        self._child.kill()
        with suppress(subprocess.TimeoutExpired):  # inside the kernel, even a kill can wait
            return self._child.wait(_EXIT_SECONDS)
        return -signal.SIGKILL

    def _replace_stuck_child(self, silent: str) -> None:
        problem = "the process that reads Kafka has fallen silent"
        log.error("%s: %s; starting another", silent, problem)
        self._silences[silent] += 1
        self._child.kill()
        self._end_child()
        self._start_child(self._delivered(), problem)

    def _replace_dead_child(self) -> None:
        code = self._end_child()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        self._deaths.append(time.monotonic())
        if len(self._deaths) == _MOST_DEATHS_A_MINUTE and self._deaths[-1] - self._deaths[0] < 60:
            raise EvaldError(f"the process that reads Kafka keeps dying: this time it {how}")
        log.error("the process that reads Kafka %s; starting another", how)
        self.start(self._delivered())

    def _delivered(self) -> dict[str, Bookmark]:
        return {name: last.bookmark for name, last in self._heartbeats.items()}
