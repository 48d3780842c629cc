"""The counters as they were an hour ago, since some alerts are about their increase."""

import threading
from collections import deque

from evald.export.health.notice import Report
from evald.export.json_report import nest
from evald.gauges.catalog import CLOCK
from evald.snapshot import MonitorSnapshot, Sample, Snapshot

_SPAN_SECONDS = 3600
_STEP_SECONDS = 60


class PastCounts:
    """It sees what scrapes and pages read. With neither, its counts are older than an hour."""

    def __init__(self) -> None:
        self._marks = deque[tuple[float, dict[str, list[Sample]]]]()
        self._lock = threading.Lock()

    def note(self, snapshot: Snapshot, now: float) -> None:
        with self._lock:
            marks = self._marks
            if snapshot.monitors and (not marks or now >= marks[-1][0] + _STEP_SECONDS):
                last = marks[-1][1] if marks else {}
                marks.append(
                    (now, {m.name: _counts(m, last.get(m.name)) for m in snapshot.monitors})
                )
            while len(marks) > 1 and marks[1][0] <= now - _SPAN_SECONDS:
                marks.popleft()

    def of(self, monitor: str) -> Report:
        """Its latest counts that are an hour old, or else its first."""
        with self._lock:
            return nest(self._marks[0][1].get(monitor, []) if self._marks else [])


def _counts(monitor: MonitorSnapshot, last: list[Sample] | None) -> list[Sample]:
    """Those that have not changed are shared with the last mark, to save memory."""
    counts = [s for s in monitor.samples if s.metric.kind == "counter" or s.metric is CLOCK]
    if last is None or len(last) != len(counts):
        return counts
    return [old if old == new else new for old, new in zip(last, counts, strict=True)]
