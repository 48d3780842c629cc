"""The recent past of the few metrics that the page draws over time."""

import json
import threading
from collections import defaultdict, deque
from typing import Any

from evald.config.monitor import Monitor
from evald.config.root import Config
from evald.export.json_report import nest
from evald.gauges import catalog
from evald.gauges.catalog import COST_SPIKE, SPIKE_EVIDENCE
from evald.snapshot import MonitorSnapshot, Sample, Snapshot
from evald.times import MINUTE, NO_TIME, SECOND

# Half an hour in detail and a day in outline.
FINEST_STEP = 5 * SECOND
_STEPS = (FINEST_STEP, 4 * MINUTE)
POINTS = 360

_COSTS = {
    catalog.EXPECTED_COST,
    catalog.EXPECTED_COST_STDERR,
    catalog.BASELINE_COST,
    catalog.PREDICTED_COST,
    catalog.PAID_EXPECTED_COST,
    COST_SPIKE,
    SPIKE_EVIDENCE,
}
_RATES = {catalog.PRECISION, catalog.RECALL, catalog.ROC_AUC}
_MACRO_RATES = {catalog.MACRO[metric] for metric in _RATES}

# A clock and a report, kept as JSON: that is a fifth of the size of the maps.
_Track = deque[tuple[int, str]]


class History:
    """For each monitor and step, the first point of each of the latest `POINTS` steps."""

    def __init__(self, config: Config) -> None:
        self._monitors = config.monitors
        self._tracks: dict[tuple[str, int], _Track] = defaultdict(lambda: deque(maxlen=POINTS))
        self._lock = threading.Lock()

    def record(self, snapshot: Snapshot) -> None:
        for monitor in snapshot.monitors:
            if monitor.clock == NO_TIME:
                continue
            point = (monitor.clock, self._report(monitor))
            with self._lock:
                for step in _STEPS:
                    track = self._tracks[monitor.name, step]
                    if not track or monitor.clock // step > track[-1][0] // step:
                        track.append(point)

    def points(self, name: str, since_seconds: float) -> list[dict[str, Any]]:
        """Oldest first. Each is shaped like a monitor's JSON report, with its `time` in seconds."""
        with self._lock:
            reports = dict(point for step in _STEPS for point in self._tracks[name, step])
        return [
            {"time": clock / SECOND, **json.loads(reports[clock])}
            for clock in sorted(reports)
            if clock / SECOND > since_seconds
        ]

    def _report(self, snapshot: MonitorSnapshot) -> str:
        monitor = self._monitors[snapshot.name]
        drawn = (sample for sample in snapshot.samples if _is_drawn(sample, monitor))
        rounded = (sample._replace(value=float(f"{sample.value:.5g}")) for sample in drawn)
        return json.dumps(nest(rounded), separators=(",", ":"))


def _is_drawn(sample: Sample, monitor: Monitor) -> bool:
    if sample.metric in _COSTS:
        return True
    if monitor.positive_index is None:
        return sample.metric in _MACRO_RATES
    positive = monitor.classes[monitor.positive_index]
    return sample.metric in _RATES and sample.named_labels["class"] == positive
