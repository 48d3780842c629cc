"""Defines what the daemon's loop needs from Kafka, or from any other source of events.

A source delivers each monitor's events in batches, in order of arrival. Each batch says how far the
source has been read, and the loop stores that in the same checkpoint as the batch's events.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from evald.model.events import Events
from evald.model.snapshot import Metric, Sample
from evald.times import NO_TIME

POSITIONS = "positions"  # The key of `SourcePosition.positions` in a monitor's keyspace.

SOURCE_UP = Metric(
    "evald_source_up", "1 if every Kafka topic of the monitor can be reached and read.", unit="flag"
)
CONSUMER_LAG = Metric(
    "evald_consumer_lag_records",
    "The number of offsets in the topic that have not been read yet. It is left out if it cannot "
    "be measured.",
    ("topic",),
    unit="records",
)


@dataclass(frozen=True)
class SourcePosition:
    """How far one monitor's input has been read."""

    watermark: int  # Every event that arrived before this has been read. It starts as NO_TIME.
    positions: Mapping[str, Any]  # Plain data that only the source interprets, such as offsets.
    # Waits end by this time, or by the watermark if it is None. It trails the watermark while
    # records with no usable timestamp are being read, as join/alignment.py explains.
    expiry_watermark: int | None = None


@dataclass(frozen=True)
class Gap:
    """Records that were deleted before they could be read."""

    topic: str
    records: int  # 0 if the number cannot be known.


@dataclass(frozen=True)
class SourceBatch:
    """One monitor's new events up to the position's watermark, and none from after it."""

    monitor: str
    events: Events
    source_position: SourcePosition
    gaps: list[Gap] = field(default_factory=list)  # Each ended at or before the watermark.
    health: list[Sample] = field(default_factory=list)  # These replace those of the last batch.
    problem: str | None = None  # Why the monitor's input cannot be read at present.
    # The latest record timestamp that was believed. It shows, by another machine's clock, that
    # time has really come so far.
    latest_timestamp: int = NO_TIME


class EventSource(Protocol):
    monitors: frozenset[str]  # The monitors whose watermarks this source drives.

    def start(self, source_positions: Mapping[str, SourcePosition]) -> None:
        """Starts reading each monitor's input from its stored position."""

    def poll(self, timeout_seconds: float) -> list[SourceBatch]:
        """Returns the next batches. An idle monitor gets empty ones, to move its watermark."""

    def hurry(self, monitor: str) -> None:
        """Asks for this monitor's next batch now, and not at the next poll. It must not block.

        Posted events are joined only once the topics have been read up to their arrival, so an HTTP
        client is waiting for that batch.
        """

    def wake(self) -> None:
        """Ends the `poll` that is in progress, or else the next. Any thread may call it."""

    def committed(self, source_positions: Mapping[str, SourcePosition]) -> None:
        """Reports the positions of the monitors that a checkpoint has saved. It must not block.

        Kafka's source copies them to a consumer group, so that lag dashboards work.
        """

    def close(self) -> None: ...


def health(problem: str | None, lags: Mapping[str, int]) -> list[Sample]:
    """Returns the samples that say whether a source is up, and how far behind each topic is."""
    lag_samples = [CONSUMER_LAG.sample(lag, topic) for topic, lag in lags.items()]
    return [SOURCE_UP.sample(problem is None), *lag_samples]
