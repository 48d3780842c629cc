"""The counters as they were an hour ago, since some alerts are about their increase."""

import threading
from collections import deque

from evald.export.health.notice import Report
from evald.export.json_report import nest
from evald.gauges.catalog import CLOCK
from evald.snapshot import MonitorSnapshot, Snapshot

_SPAN_SECONDS = 3600
_STEP_SECONDS = 60


class PastCounts:
    """It sees what scrapes and pages read. With neither, its counts are older than an hour."""

    def __init__(self) -> None:
        self._marks = deque[tuple[float, dict[str, Report]]]()
        self._lock = threading.Lock()

    def note(self, snapshot: Snapshot, now: float) -> dict[str, Report]:
        """Returns each monitor's latest counts that are an hour old, or else its first."""
        with self._lock:
            marks = self._marks
            if snapshot.monitors and (not marks or now >= marks[-1][0] + _STEP_SECONDS):
                marks.append((now, {each.name: _counts(each) for each in snapshot.monitors}))
            while len(marks) > 1 and marks[1][0] <= now - _SPAN_SECONDS:
                marks.popleft()
            return marks[0][1] if marks else {}


def _counts(monitor: MonitorSnapshot) -> Report:
    return nest(s for s in monitor.samples if s.metric.kind == "counter" or s.metric is CLOCK)
