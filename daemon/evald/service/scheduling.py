"""Shares the main loop's time and memory among monitors, and notices if the loop gets stuck.

A snapshot takes milliseconds, and there may be 500 monitors. `SnapshotScheduler` chooses whose is
taken next, `ResidentSet` chooses which monitors stay in memory, and `Watchdog` feeds /healthz.

A *snapshot* holds the current values of a monitor's metrics, which is what a scrape reads.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from evald.pipeline import Pipeline

# The loop waits for under a second, and beats between the chunks of long work.
STUCK_SECONDS = 60
MAX_RESIDENT_MONITORS = 16
IDLE_MONITORS_PER_ROUND = 50

_ROUND_SECONDS = 1.0
_TIME_SLICE_SECONDS = 0.03  # Snapshots stop after so long, to let the loop take input.
_TIME_SHARE = 0.15  # The active monitors get this share of the time, and so do the idle ones.
_SLOW_SNAPSHOT_SECONDS = _ROUND_SECONDS * _TIME_SHARE  # It takes the share of a whole round.
_MAX_BACKLOG_INTERVAL_SECONDS = 10.0


class Watchdog:
    """Lets other threads see whether a loop is still running. The loop calls `beat` often."""

    def __init__(self) -> None:
        self.beat()

    def beat(self) -> None:
        self._last_beat_at = time.monotonic()

    @property
    def problem(self) -> str | None:
        seconds = time.monotonic() - self._last_beat_at
        if seconds <= STUCK_SECONDS:
            return None
        return f"evald's main loop has been stuck for {seconds:.0f} seconds"


class ResidentSet:
    """Keeps the monitors that last had input in memory, and evicts the others after each use."""

    def __init__(self) -> None:
        self._residents: dict[Pipeline, None] = {}  # An ordered set, least recently active first.
        self._eviction_candidates: set[Pipeline] = set()

    def note_activity(self, pipeline: Pipeline) -> None:
        """Records that a monitor has had input, which makes it resident."""
        self._residents.pop(pipeline, None)
        self._residents[pipeline] = None
        if len(self._residents) > MAX_RESIDENT_MONITORS:
            oldest = next(iter(self._residents))
            del self._residents[oldest]
            self._eviction_candidates.add(oldest)

    def note_reading(self, pipeline: Pipeline) -> None:
        """Records that a monitor was read, which loads its windows but does not keep them."""
        self._eviction_candidates.add(pipeline)

    def evict_others(self) -> None:
        """Frees the memory of non-residents. It frees the most just after a checkpoint."""
        for pipeline in self._eviction_candidates.difference(self._residents):
            pipeline.evict()
        self._eviction_candidates.clear()


class SnapshotScheduler:
    """Chooses which monitor's snapshot is taken next.

    An *active* monitor has had input since its last snapshot, and gets one each second. The *idle*
    ones take turns, so that their watermarks move and their windows slide. Each group has its own
    share of the time, so neither can hold up the other or the input.
    """

    def __init__(self, monitors: Iterable[str]) -> None:
        self._last_snapshot_at = dict.fromkeys(monitors, time.monotonic())  # Longest ago first.
        self._active: dict[str, None] = {}  # An ordered set.
        self._backlog_started_at: dict[str, float] = {}
        self._not_before: dict[str, float] = {}  # For the monitors whose last snapshot was slow.
        self._active_rounds = _Rounds(self._due_active_monitors)
        self._idle_rounds = _Rounds(self._due_idle_monitors)

    @property
    def seconds_to_next(self) -> float:
        """How long the loop may wait for input before it must call `due` again."""
        due_at = self._idle_rounds.due_at
        if self._active:
            due_at = min(due_at, self._active_rounds.due_at)
        return max(0, due_at - time.monotonic())

    @property
    def has_backlog(self) -> bool:
        """True if any monitor is reading a backlog."""
        return bool(self._backlog_started_at)

    def note_activity(self, monitor: str, is_behind: bool) -> None:
        """Records that a monitor has had input. The start or end of a backlog is shown at once.

        `is_behind` says that the monitor is reading a backlog of old records.
        """
        self._active[monitor] = None
        if is_behind != (monitor in self._backlog_started_at):
            if is_behind:
                self._backlog_started_at[monitor] = time.monotonic()
            else:
                del self._backlog_started_at[monitor]
            self._active_rounds.put_first(monitor)

    def due(self) -> Iterator[str]:
        """Yields the monitors that are due now.

        The caller must take each snapshot before it asks for the next monitor, because the time
        between two items is what the snapshot is charged.
        """
        active = self._active_rounds.next_time_slice() if self._active else ()
        for monitor in chain(active, self._idle_rounds.next_time_slice()):
            self._active.pop(monitor, None)
            del self._last_snapshot_at[monitor]
            self._last_snapshot_at[monitor] = started = time.monotonic()
            yield monitor
            if (seconds := time.monotonic() - started) > _SLOW_SNAPSHOT_SECONDS:
                # This monitor alone pays for the excess, so that the others stay on time.
                self._not_before[monitor] = started + seconds / _TIME_SHARE

    def _due_active_monitors(self) -> Iterable[str]:
        """Yields the active monitors, but those in a backlog less and less often.

        Catching up matters more than fresh metrics, so each interval there is as long as the
        backlog had lasted at the previous snapshot: 1, 2, 4 and 8 seconds, and then 10.
        """
        now = time.monotonic()
        for monitor in self._active:
            last_at = self._last_snapshot_at[monitor]
            backlog_seconds = last_at - self._backlog_started_at.get(monitor, last_at)
            interval = min(backlog_seconds, _MAX_BACKLOG_INTERVAL_SECONDS)
            if now >= last_at + interval and self._is_allowed(monitor):
                yield monitor

    def _due_idle_monitors(self) -> Iterable[str]:
        """Returns the idle monitors that have waited longest, skipping those shown very lately."""
        shown_before = time.monotonic() - _ROUND_SECONDS / 2
        idle = (
            monitor
            for monitor, last_at in self._last_snapshot_at.items()
            if last_at < shown_before and monitor not in self._active
        )
        return islice(filter(self._is_allowed, idle), IDLE_MONITORS_PER_ROUND)

    def _is_allowed(self, monitor: str) -> bool:
        return time.monotonic() >= self._not_before.get(monitor, 0)


class _Rounds:
    """Goes through a group of monitors in short time slices, and at most once a second."""

    def __init__(self, members: Callable[[], Iterable[str]]) -> None:
        self._members = members
        self._remaining = deque[str]()  # Those of this round that have not had their turn.
        self._next_round_at = 0.0
        self.due_at = 0.0

    def put_first(self, monitor: str) -> None:
        """Makes this monitor the next one, and ends any pause."""
        self._remaining.appendleft(monitor)
        self.due_at = 0.0

    def next_time_slice(self) -> Iterator[str]:
        """Yields monitors until the slice is used up, and then sets when the next one is due."""
        if (started := time.monotonic()) < self.due_at:
            return
        if not self._remaining:
            self._remaining.extend(self._members())
            self._next_round_at = started + _ROUND_SECONDS
        while self._remaining and time.monotonic() < started + _TIME_SLICE_SECONDS:
            yield self._remaining.popleft()
        used_seconds = time.monotonic() - started
        # The group pauses for long enough to keep to its share. It does not pay for a slow
        # snapshot's excess, which is charged to that monitor.
        pause_seconds = min(used_seconds, _SLOW_SNAPSHOT_SECONDS) * (1 / _TIME_SHARE - 1)
        resume_at = started + used_seconds + pause_seconds
        self.due_at = resume_at if self._remaining else max(resume_at, self._next_round_at)
