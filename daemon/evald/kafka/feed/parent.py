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
from evald.kafka.feed.pipe import Hurry, Pipe, Quiet

log = logging.getLogger(__name__)

SILENCE_SECONDS = 60  # well above the time limits on the child's own requests
_CHECK_SILENCE_SECONDS = 1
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
        self._no_events = {name: Events.none(config.monitors[name]) for name in self.monitors}
        self._latest: dict[str, Delivery] = {}  # the last delivery, less its events and gaps
        self._notices: list[Delivery] = []  # of a new child, for the next poll
        # Silence is measured in time spent listening, so that a busy daemon blames no child.
        self._listened_seconds = 0.0
        self._heard_at: dict[str, float] = {}
        self._silences = Counter[str]()  # since the monitor's clock last moved
        self._check_silence_at = 0.0
        self._durable: dict[str, Bookmark] = {}
        self._untold: dict[str, Bookmark] = {}
        self._told_at = 0.0
        self._deaths: deque[float] = deque(maxlen=_MOST_DEATHS_A_MINUTE)

    def start(self, bookmarks: Mapping[str, Bookmark]) -> None:
        self._start_child(bookmarks, "connecting to Kafka")

    def poll(self, timeout_seconds: float) -> list[Delivery]:
        self._check_silence()
        self._tell_durable_if_due()
        try:
            if not self._notices:
                return self._deliveries(self._listen(timeout_seconds))
        except EOFError:
            self._replace_dead_child()
        notices, self._notices = self._notices, []
        return notices

    def hurry(self, monitor: str) -> None:
        if not self._pipe.is_clogged:
            self._pipe.send(Hurry(monitor))

    def wake(self) -> None:
        with suppress(AttributeError):  # it has not started
            self._pipe.wake()

    def committed(self, bookmarks: Mapping[str, Bookmark]) -> None:
        for name, bookmark in bookmarks.items():
            if name not in self._durable or bookmark.positions != self._durable[name].positions:
                self._durable[name] = self._untold[name] = bookmark
        self._tell_durable_if_due()

    def close(self) -> None:
        if not self._pipe.is_closed:
            self._tell_durable()
            self._end_child()

    def _start_child(self, bookmarks: Mapping[str, Bookmark], problem: str) -> None:
        down = health(problem, {})
        self._notices = [
            self._note(Delivery(name, self._no_events[name], bookmarks[name], [], down, problem))
            for name in self.monitors
        ]
        self._untold = dict(self._durable)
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

    def _listen(self, timeout_seconds: float) -> Delivery | Quiet | None:
        started = time.monotonic()
        message: Delivery | Quiet | None = self._pipe.receive(timeout_seconds)
        self._listened_seconds += min(time.monotonic() - started, timeout_seconds)
        return message

    def _deliveries(self, message: Delivery | Quiet | None) -> list[Delivery]:
        if isinstance(message, Quiet):
            return [self._note(self._heartbeat(name, message.clock)) for name in message.monitors]
        return [self._note(message)] if message else []

    def _heartbeat(self, name: str, clock: int) -> Delivery:
        last = self._latest[name]
        was = last.bookmark
        bookmark = Bookmark(
            max(was.clock, clock), was.positions, max(was.watermark or clock, clock)
        )
        return Delivery(name, last.events, bookmark, [], last.health)

    def _note(self, delivery: Delivery) -> Delivery:
        name = delivery.monitor
        if name in self._silences and delivery.bookmark.clock > self._latest[name].bookmark.clock:
            del self._silences[name]
        nothing = self._no_events[name]
        is_bare = delivery.events is nothing
        self._latest[name] = delivery if is_bare else replace(delivery, events=nothing, gaps=[])
        self._heard_at[name] = self._listened_seconds
        return delivery

    def _check_silence(self) -> None:
        if self._listened_seconds >= self._check_silence_at:
            self._check_silence_at = self._listened_seconds + _CHECK_SILENCE_SECONDS
            if silent := next(filter(self._is_silent, self.monitors), None):
                self._replace_stuck_child(silent)

    def _is_silent(self, name: str) -> bool:
        """Each child gets twice as long as the last, so that work that is only slow gets done."""
        patience = SILENCE_SECONDS * 2.0 ** self._silences[name]
        return self._listened_seconds - self._heard_at[name] > patience

    def _tell_durable_if_due(self) -> None:
        is_due = self._untold and time.monotonic() - self._told_at >= _TELL_DURABLE_SECONDS
        if is_due and not self._pipe.is_clogged:
            self._tell_durable()

    def _tell_durable(self) -> None:
        self._pipe.send(self._untold)
        self._untold, self._told_at = {}, time.monotonic()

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
        return {name: last.bookmark for name, last in self._latest.items()}
