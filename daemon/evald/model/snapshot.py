"""Describes what evald knows at one time, as the samples of its metrics.

The scrape, the JSON report, the terminal table and the page are all drawn from one snapshot, so
they cannot disagree. A snapshot is never modified, so any thread may read it.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evald.model.events import Rejection


@dataclass(frozen=True, slots=True)
class Metric:
    """A family of series. A monitor's samples gain the label `monitor` when they are exported."""

    name: str
    help: str
    labels: tuple[str, ...] = ()
    kind: Literal["gauge", "counter"] = "gauge"
    # Only the manual shows the unit, so the nodes of a cluster do not send it to each other.
    unit: str = field(default="", kw_only=True, compare=False)

    def sample(self, value: float, *labels: str) -> "Sample":
        return Sample(self, labels, float(value))

    def if_defined(self, value: float | None, *labels: str) -> list["Sample"]:
        """Returns no sample for an undefined value, which must never be exported as 0 or NaN."""
        return [] if value is None else [self.sample(value, *labels)]


class Sample(NamedTuple):
    metric: Metric
    labels: tuple[str, ...]
    value: float

    @property
    def named_labels(self) -> dict[str, str]:
        return dict(zip(self.metric.labels, self.labels, strict=True))


class RecentIncident(NamedTuple):
    """Says enough of an incident for the page's headline to name it and link to it."""

    number: int
    kind: str
    end: int | None  # It is None while the incident is open.
    is_accepted: bool  # It ended by becoming the new normal, and not by recovering.
    changed_inputs: list[str]  # These changed when it began.


@dataclass(frozen=True)
class MonitorSnapshot:
    name: str
    watermark: int  # Input has been joined up to this time. It is NO_TIME until an event has one.
    samples: list[Sample]
    rejections: list[Rejection]  # The latest few, oldest first.
    # These are the open incidents, and the one that ended last.
    incidents: list[RecentIncident] = field(default_factory=list)


@dataclass(frozen=True)
class Snapshot:
    monitors: list[MonitorSnapshot]
    samples: list[Sample] = field(default_factory=list)  # Those of the process as a whole.
    problems: list[str] = field(default_factory=list)  # Why /readyz fails, if it does.
    # What is wrong with a cluster's tasks. These do not affect the readiness of this node.
    task_problems: list[str] = field(default_factory=list)
