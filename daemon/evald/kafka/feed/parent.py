"""Starts the process that reads Kafka, receives its deliveries, and replaces it when it fails.

A child that dies or stops responding is replaced by one that starts from the last positions that
were delivered, so no record is lost or delivered twice. If the child dies three times within a
minute, the daemon gives up.

A *delivery* is one `SourceBatch`: a monitor's next events, and the *position* after them. A
position holds Kafka offsets and the *watermark*, which is the time up to which the input has been
read. It is *durable* once a checkpoint holds it.
"""

import logging
import signal
import subprocess
import time
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from evald import logs
from evald.clock import WALL
from evald.config.root import Config
from evald.errors import EvaldError
from evald.kafka.feed.pipe import Heartbeat, Hurry, Pipe, start_child
from evald.model.events import Events
from evald.model.source import SourceBatch, SourcePosition, health

log = logging.getLogger(__name__)

# A child that says nothing about a monitor for this long is replaced. This is well above the
# timeouts of the child's own requests.
SILENCE_SECONDS = 60
_SILENCE_CHECK_INTERVAL_SECONDS = 1
_SEND_DURABLE_INTERVAL_SECONDS = 1
_EXIT_TIMEOUT_SECONDS = 3
_CRASH_LOOP_DEATHS = 3
_CRASH_LOOP_SECONDS = 60


class KafkaFeed:
    """Implements `EventSource` for all the monitors that read a topic."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.monitors = frozenset(
            name
            for name, monitor in config.monitors.items()
            if any(source.topic for _, source in monitor.sources)
        )
        self._no_events = {name: Events.empty(config.monitors[name]) for name in self.monitors}
        # Each monitor's last delivery is kept, without its events and gaps.
        self._last_deliveries: dict[str, SourceBatch] = {}
        # These empty deliveries report that a new child is starting. The next poll returns them.
        self._startup_deliveries: list[SourceBatch] = []
        self._death_times: deque[float] = deque(maxlen=_CRASH_LOOP_DEATHS)

        # Silence is measured in time spent listening, so that a busy daemon does not blame the
        # child. The next two times are on that scale.
        self._listened_seconds = 0.0
        self._last_heard_at: dict[str, float] = {}
        self._check_silence_at = 0.0
        # This counts the children replaced for a monitor's silence since its watermark last moved.
        self._silent_restarts = Counter[str]()

        # The child is sent the durable positions, so that it can copy them to consumer groups.
        self._durable: dict[str, SourcePosition] = {}
        self._unsent_durable: dict[str, SourcePosition] = {}
        self._durable_sent_at = 0.0

    def start(self, source_positions: Mapping[str, SourcePosition]) -> None:
        self._start_child(source_positions, "connecting to Kafka")

    def poll(self, timeout_seconds: float) -> list[SourceBatch]:
        """Returns the next deliveries, or none at the timeout. It replaces a failed child."""
        self._check_silence()
        self._send_durable_if_due()
        if not self._startup_deliveries:
            try:
                return self._receive(timeout_seconds)
            except EOFError:
                self._replace_dead_child()
        deliveries = self._startup_deliveries
        self._startup_deliveries = []
        return deliveries

    def hurry(self, monitor: str) -> None:
        """Asks the child to fetch for this monitor at once, unless the pipe is backed up."""
        if not self._pipe.has_unsent:
            self._pipe.send(Hurry(monitor))

    def wake(self) -> None:
        """Makes a waiting `poll` return. Any thread may call it."""
        with suppress(AttributeError):  # There is no pipe before `start`.
            self._pipe.wake()

    def committed(self, source_positions: Mapping[str, SourcePosition]) -> None:
        """Notes that a checkpoint holds these positions. Changed offsets go to the child."""
        for name, source_position in source_positions.items():
            previous = self._durable.get(name)
            if previous is None or previous.positions != source_position.positions:
                self._durable[name] = self._unsent_durable[name] = source_position
        self._send_durable_if_due()

    def close(self) -> None:
        if not self._pipe.is_closed:
            self._send_durable()
            self._stop_child()

    # Deliveries

    def _receive(self, timeout_seconds: float) -> list[SourceBatch]:
        started_at = time.monotonic()
        message: SourceBatch | Heartbeat | None = self._pipe.receive(timeout_seconds)
        self._listened_seconds += min(time.monotonic() - started_at, timeout_seconds)
        if isinstance(message, Heartbeat):
            deliveries = [self._idle_delivery(name, message.watermark) for name in message.monitors]
        else:
            deliveries = [message] if message else []
        for delivery in deliveries:
            self._remember(delivery)
        return deliveries

    def _idle_delivery(self, name: str, watermark: int) -> SourceBatch:
        """Returns an empty delivery that advances an idle monitor's watermarks."""
        last = self._last_deliveries[name]
        previous = last.source_position
        source_position = SourcePosition(
            max(previous.watermark, watermark),
            previous.positions,
            max(previous.expiry_watermark or watermark, watermark),
        )
        return SourceBatch(name, last.events, source_position, [], last.health)

    def _remember(self, delivery: SourceBatch) -> None:
        """Keeps a delivery's position for the next child, and notes that the monitor is alive."""
        name = delivery.monitor
        if name in self._silent_restarts:
            previous_watermark = self._last_deliveries[name].source_position.watermark
            if delivery.source_position.watermark > previous_watermark:
                del self._silent_restarts[name]
        if delivery.events is not self._no_events[name]:
            delivery = replace(delivery, events=self._no_events[name], gaps=[])
        self._last_deliveries[name] = delivery
        self._last_heard_at[name] = self._listened_seconds

    def _delivered_positions(self) -> dict[str, SourcePosition]:
        return {name: last.source_position for name, last in self._last_deliveries.items()}

    # Durable positions

    def _send_durable_if_due(self) -> None:
        if not self._unsent_durable or self._pipe.has_unsent:
            return
        if time.monotonic() - self._durable_sent_at >= _SEND_DURABLE_INTERVAL_SECONDS:
            self._send_durable()

    def _send_durable(self) -> None:
        self._pipe.send(self._unsent_durable)
        self._unsent_durable = {}
        self._durable_sent_at = time.monotonic()

    # The child's life cycle

    def _start_child(self, source_positions: Mapping[str, SourcePosition], problem: str) -> None:
        """Starts a child. Every monitor shows `problem` until the child's first delivery for it."""
        samples = health(problem, {})
        self._startup_deliveries = [
            SourceBatch(name, self._no_events[name], source_positions[name], [], samples, problem)
            for name in self.monitors
        ]
        for delivery in self._startup_deliveries:
            self._remember(delivery)
        self._unsent_durable = dict(self._durable)
        self._child, parent_end = start_child(f"{__package__}.child")
        self._pipe = Pipe(parent_end)
        self._pipe.send((self._config, dict(source_positions), logs.settings(), WALL.offset))

    def _stop_child(self) -> int:
        """Closes the pipe, kills the child if it does not exit, and returns its exit code."""
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            return self._child.wait(_EXIT_TIMEOUT_SECONDS)
        self._child.kill()
        # A process that is blocked inside the kernel may outlast even a kill.
        with suppress(subprocess.TimeoutExpired):
            return self._child.wait(_EXIT_TIMEOUT_SECONDS)
        return -signal.SIGKILL

    def _check_silence(self) -> None:
        if self._listened_seconds < self._check_silence_at:
            return
        self._check_silence_at = self._listened_seconds + _SILENCE_CHECK_INTERVAL_SECONDS
        if silent_monitor := next(filter(self._is_silent, self.monitors), None):
            self._replace_stuck_child(silent_monitor)

    def _is_silent(self, name: str) -> bool:
        # Each child gets twice as long as the last, so that work that is only slow gets done.
        allowed_seconds = SILENCE_SECONDS * 2.0 ** self._silent_restarts[name]
        return self._listened_seconds - self._last_heard_at[name] > allowed_seconds

    def _replace_stuck_child(self, silent_monitor: str) -> None:
        problem = "the process that reads Kafka has stopped responding"
        log.error("%s: %s, so evald is restarting it", silent_monitor, problem)
        self._silent_restarts[silent_monitor] += 1
        self._child.kill()
        self._stop_child()
        self._start_child(self._delivered_positions(), problem)

    def _replace_dead_child(self) -> None:
        code = self._stop_child()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        deaths = self._death_times
        deaths.append(time.monotonic())
        if len(deaths) == _CRASH_LOOP_DEATHS and deaths[-1] - deaths[0] < _CRASH_LOOP_SECONDS:
            raise EvaldError(
                f"the process that reads Kafka keeps dying, and this time it {how}. Check the log "
                "above for its errors, and check that the machine has enough memory."
            )
        log.error("the process that reads Kafka %s, so evald is restarting it", how)
        self.start(self._delivered_positions())
