"""The wall clock, as far as it can be believed.

Waits end and windows slide by this clock, and neither can be undone. So when the machine's clock
steps, this one goes on by the time that has really passed, and follows only once the step has
lasted as long as it is large, or for a quarter of an hour.
"""

import logging
import threading
import time
from collections.abc import Callable

from evald.times import HOUR, MINUTE, SECOND, format_duration

log = logging.getLogger(__name__)

LONGEST_DOUBT = 15 * MINUTE
_DRIFT = SECOND  # a smaller change is followed at once
# Neither of these can be set, and both count the time for which the machine sleeps.
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def machine_time() -> int:
    return time.time_ns() // 1_000


def _elapsed_time() -> int:
    return time.clock_gettime_ns(_ELAPSED) // 1_000


class SteadyClock:
    def __init__(
        self, machine: Callable[[], int] = machine_time, elapsed: Callable[[], int] = _elapsed_time
    ) -> None:
        self._machine = machine
        self._elapsed = elapsed
        self._lock = threading.Lock()
        self._step = 0  # the latest
        self._stepped_at = 0
        self.follow_machine()

    def follow_machine(self) -> None:
        self.offset = self._machine() - self._elapsed()
        self._in_doubt = False

    def now(self) -> int:
        with self._lock:
            before, machine, elapsed = self._elapsed(), self._machine(), self._elapsed()
            if elapsed - before < _DRIFT // 2:  # or a pause between the readings would look a step
                self._compare(machine - elapsed - self.offset, elapsed)
            return elapsed + self.offset

    def recent_step(self) -> int:
        """The size of the machine's last step, for an hour after it. Otherwise 0."""
        return self._step if self._elapsed() - self._stepped_at < HOUR else 0

    def _compare(self, step: int, elapsed: int) -> None:
        if abs(step) <= _DRIFT:
            if self._in_doubt:
                log.warning("the machine's clock is back where it was")
            self.offset, self._in_doubt = self.offset + step, False
        elif not self._in_doubt or abs(step - self._step) > _DRIFT:
            self._step, self._stepped_at, self._in_doubt = step, elapsed, True
            log.warning(
                "the machine's clock stepped %s %s; evald follows if it stays there for %s",
                format_duration(abs(step)),
                "ahead" if step > 0 else "back",
                format_duration(min(abs(step), LONGEST_DOUBT)),
            )
        elif elapsed - self._stepped_at >= min(abs(step), LONGEST_DOUBT):
            self.offset, self._in_doubt = self.offset + step, False
            log.warning("the step of the machine's clock has lasted, and evald follows it")


WALL = SteadyClock()
wall_clock = WALL.now
