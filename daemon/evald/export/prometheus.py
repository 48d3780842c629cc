"""A snapshot in Prometheus's text format."""

import math
from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from evald.snapshot import Metric, Sample, Snapshot

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4

_FAMILIES = {"gauge": GaugeMetricFamily, "counter": CounterMetricFamily}


def render(snapshot: Snapshot) -> bytes:
    return generate_latest(SnapshotCollector(snapshot))


class SnapshotCollector(Collector):
    """Holds no series of its own, so one that leaves the snapshot leaves the scrape."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Family]:
        series: dict[Metric, dict[tuple[tuple[str, str], ...], float]] = {}
        for sample, owner in self._samples():
            if math.isfinite(sample.value):
                labels = (owner | sample.named_labels).items()
                key = tuple((name, _encodable(value)) for name, value in labels)
                series.setdefault(sample.metric, {})[key] = sample.value
        for metric in sorted(series, key=lambda metric: metric.name):
            family = _FAMILIES[metric.kind](metric.name, metric.help)
            for key, value in series[metric].items():
                family.add_sample(metric.name, dict(key), value)
            yield family

    def _samples(self) -> Iterator[tuple[Sample, dict[str, str]]]:
        for sample in self._snapshot.samples:
            yield sample, {}
        for monitor in self._snapshot.monitors:
            owner = {"monitor": monitor.name}
            for sample in monitor.samples:
                yield sample, owner


def _encodable(text: str) -> str:
    """One lone surrogate would fail the whole scrape."""
    return text.encode(errors="backslashreplace").decode()
