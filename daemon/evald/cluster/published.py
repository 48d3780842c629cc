"""A monitor's snapshot as it is stored with its state, for every node to serve."""

from collections.abc import Iterable
from dataclasses import astuple
from typing import Any

from evald.snapshot import Metric, MonitorSnapshot, Rejection, Sample
from evald.summaries.ledger import storable

SNAPSHOT = "snapshot"


def samples_as_data(samples: Iterable[Sample]) -> Any:
    numbers: dict[Metric, int] = {}
    rows = [(numbers.setdefault(metric, len(numbers)), *rest) for metric, *rest in samples]
    return [list(map(astuple, numbers)), rows]


def samples_from(data: Any) -> list[Sample]:
    metrics = [Metric(name, help, tuple(labels), kind) for name, help, labels, kind in data[0]]
    return [Sample(metrics[number], tuple(labels), value) for number, labels, value in data[1]]


def snapshot_as_data(snapshot: MonitorSnapshot) -> Any:
    rejections = list(map(storable, snapshot.rejections))
    return [snapshot.clock, samples_as_data(snapshot.samples), rejections]


def snapshot_from(name: str, data: Any) -> MonitorSnapshot:
    clock, samples, rejections = data
    return MonitorSnapshot(name, clock, samples_from(samples), [Rejection(*r) for r in rejections])
