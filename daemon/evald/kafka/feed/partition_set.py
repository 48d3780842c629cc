"""Reads all of one monitor's partitions, and releases their records in order of arrival.

A `PartitionSet` follows the topics' metadata, fetches records into an `Aligner`, and reports a gap
wherever records were lost. Each release comes with a position, from which a new set continues with
exactly the records and gaps that have not been released. Checkpoints store it in this form:

    {topic: {"id": ..., "partitions": [{"offset": ..., "epoch": ..., "lost": ...}, ...]}}

`lost` is present only for a gap that has been skipped and not yet delivered, so that a crash cannot
hide it. A topic that leaves the config keeps its entry, so it is not read twice if it comes back.

The aligner (join/alignment.py) gives each record an *arrival*, which is its timestamp after
corrections. It *holds* the record until no partition can yield an earlier one, and then *releases*
it. The *watermark* is the time up to which records have been released. The *expiry watermark* is
the time by which the join expires its entries.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from evald.clock import wall_clock
from evald.config.monitor import Monitor, Stream
from evald.join.alignment import Aligner, timestamp_tolerance
from evald.kafka.client import BrokerClient, Topic
from evald.kafka.fetching import earliest_offsets, end_offsets, fetch
from evald.kafka.partition import Partition, Skip, partitions_of
from evald.kafka.problems import check_topic_error
from evald.model.events import Events
from evald.model.records import Records
from evald.model.source import Gap, SourcePosition

log = logging.getLogger(__name__)

MAX_RELEASE_RECORDS = 32_000
# With a source's `rows` setting, one message holds many events, and a few bytes can be a whole
# event. So a release's bytes are limited too.
_MAX_RELEASE_BYTES_WITH_ROWS = 2**20

# A monitor's partitions share these bytes and the records of a release, within the bounds below.
_FETCH_BYTES = 16 * 2**20
_MIN_RECORDS_PER_PARTITION = 100
_MIN_BYTES_PER_PARTITION = 2**15
_MAX_BYTES_PER_PARTITION = 2**20
_FULL_SIZE_FETCHES = 4  # This many monitors can have a backlog before their fetches shrink.


class RecordDecoder(Protocol):
    def decode(self, records: Records, now: int) -> Events: ...


class Assignment:
    """Says which of a monitor's partitions one reader takes.

    This base class takes them all, as a single daemon does. A cluster's tasks override it.
    """

    # These topics are read besides the config's, each with its decoder. They carry both streams,
    # predictions and outcomes. A cluster keeps the events posted over HTTP in such a topic.
    extra_topics: Mapping[str, RecordDecoder] = {}

    def has(self, topic: str, partition: int, /) -> bool:
        """Returns whether this reader takes the partition."""
        return True

    def mark(self, partition_name: str, events: Events, /) -> None:
        """Lets a subclass note in the events which partition they came from."""


ALL_PARTITIONS = Assignment()


def streams_by_topic(
    monitor: Monitor, extra_topics: Collection[str] = ()
) -> dict[str, set[Stream]]:
    """Returns the streams that each of the monitor's topics carries. Extra topics carry both."""
    streams = defaultdict[str, set[Stream]](set)
    for topic in extra_topics:
        streams[topic] = {"predictions", "outcomes"}
    for stream, source in monitor.sources:
        for topic in source.topic:
            streams[topic].add(stream)
    return dict(streams)


def stored_offsets(
    positions: Mapping[str, Any], topics: Collection[str], assignment: Assignment
) -> dict[str, dict[int, int]]:
    """Returns the offsets of these topics' assigned partitions, keyed by topic and partition."""
    return {
        topic: {
            index: stored["offset"]
            for index, stored in enumerate(positions[topic]["partitions"])
            if assignment.has(topic, index)
        }
        for topic in topics
        if topic in positions
    }


class FetchBudget:
    """Shrinks every monitor's fetches when many monitors have a backlog at once.

    The readers' threads share one budget, so memory grows far more slowly than their number.
    """

    def __init__(self) -> None:
        self._lagging_monitors: set[str] = set()

    def update(self, monitor: str, has_lag: bool) -> None:
        if has_lag:
            self._lagging_monitors.add(monitor)
        else:
            self._lagging_monitors.discard(monitor)

    @property
    def even_share(self) -> float:
        """One divided by the number of monitors that have a backlog, or 1 if none has."""
        return 1 / max(len(self._lagging_monitors), 1)

    @property
    def fraction(self) -> float:
        """The fraction of a full fetch that each monitor may take. With 40 lagging, it is 0.1."""
        return _FULL_SIZE_FETCHES / max(len(self._lagging_monitors), _FULL_SIZE_FETCHES)


class Release(NamedTuple):
    records: dict[str, Records]  # The key is the partition's name.
    gaps: list[Gap]  # These ended at or before the position's watermark.
    source_position: SourcePosition  # This covers both the records and the gaps.


@dataclass
class _OpenGap:
    """Describes a gap that has been skipped, and that the watermark has not reached yet."""

    lost: int
    ends_at: int | None = None  # This is the arrival at which the partition resumes, once known.


class PartitionSet:
    """Tracks one monitor's partitions. Its reader calls `read` and `release` in each round."""

    def __init__(
        self, name: str, monitor: Monitor, source_position: SourcePosition, assignment: Assignment
    ) -> None:
        self.metadata: list[Topic] = []  # This is the result of the last refresh.
        self.release_limit = MAX_RELEASE_RECORDS  # The last release could hold this many records.
        self._monitor_name = name
        self._assignment = assignment
        self._streams_by_topic = streams_by_topic(monitor, assignment.extra_topics)
        self._has_rows = any(source.rows for _, source in monitor.sources)
        self._initial_positions = source_position.positions
        watermark = source_position.watermark
        expiry_watermark = source_position.expiry_watermark
        if expiry_watermark is None:
            expiry_watermark = watermark
        self._aligner = Aligner(watermark, expiry_watermark, timestamp_tolerance(monitor.wait))
        # This has every partition of each topic, including those that are not assigned.
        self._topics: dict[str, list[Partition]] = {}
        self._gaps: dict[Partition, _OpenGap] = {}
        self._deleted_topic_ids: set[str] = set()

    @property
    def partitions(self) -> list[Partition]:
        """The partitions that are assigned to this reader."""
        return [p for topic in self._topics.values() for p in topic if self._is_assigned(p)]

    @property
    def is_behind(self) -> bool:
        """True if the last fetch showed committed records that have not been taken."""
        return any(partition.is_behind for partition in self.partitions)

    @property
    def has_lag(self) -> bool:
        """True if a partition is short of its end. Unlike `is_behind`, this needs no fetch."""
        return any(partition.offset < partition.end for partition in self.partitions)

    @property
    def is_idle(self) -> bool:
        """True if every partition has been read to its end, and everything has been released."""
        return not self._gaps and all(
            partition.caught_up_at is not None
            and partition.offset == partition.end
            and not self._aligner.held(partition.name)
            for partition in self.partitions
        )

    def refresh_metadata(self, client: BrokerClient) -> None:
        """Learns of leaders, new partitions and recreated topics, and where each partition ends."""
        requested_at = wall_clock()
        self.metadata = client.describe(self._streams_by_topic)
        for topic in self.metadata:
            check_topic_error(topic.error_code, topic.name)
            # A broker whose metadata is stale may still describe a topic that has been recreated.
            if str(topic.id) not in self._deleted_topic_ids:
                self._apply_metadata(client, topic)
        for partition, end in end_offsets(client, self.partitions).items():
            partition.end = end
        if not self.partitions:
            # Other readers have all the partitions. One that is created later can hold only later
            # records, so the watermarks may advance.
            watermark = max(self._aligner.watermark, requested_at)
            self._aligner.watermark = self._aligner.expiry_watermark = watermark

    def read(self, client: BrokerClient, budget_fraction: float) -> bool:
        """Fetches once, and gives the aligner the records of partitions that are not far ahead.

        `budget_fraction` scales the fetch's size: see `FetchBudget`. Returns whether any offset
        moved, or records were fetched for later.
        """
        partitions = self.partitions
        if not partitions:
            return False
        enough_records, enough_bytes = _limits_per_partition(len(partitions), budget_fraction)
        for partition in partitions:
            # The records before a gap are released before the gap is skipped.
            if partition.skip and not self._aligner.held(partition.name):
                self._skip_gap(partition, partition.skip)
        drained = [p for p in partitions if not p.has_batches and not p.skip]
        fetch(client, drained, enough_bytes)

        offsets_before = [partition.offset for partition in partitions]
        for partition in partitions:
            while partition.has_batches and self._aligner.wants(partition.name):
                records = partition.take(enough_records, enough_bytes)
                self._aligner.offer(partition.name, records, wall_clock())
            # The aligner waits for later records to check a timestamp, but none can follow yet.
            if partition.skip or partition.is_blocked_by_transaction:
                self._aligner.flush(partition.name)
            if partition.caught_up_at is not None:
                self._aligner.caught_up(partition.name, partition.caught_up_at)
            self._find_end_of_gap(partition)
        for partition in partitions:
            partition.check_progress()
        # A broker's answer may be filled by partitions that are ahead. The next one will not be.
        has_stocked_up = any(partition.has_batches for partition in drained)
        return has_stocked_up or offsets_before != [partition.offset for partition in partitions]

    def release(self) -> Release:
        """Advances the watermark as far as it can, and returns the records and gaps it passed."""
        if self._has_rows:
            self.release_limit = self._release_limit_with_rows()
        # A topic whose partitions are not known yet might hold the earliest records.
        knows_every_topic = len(self._topics) == len(self._streams_by_topic)
        records = {}
        if knows_every_topic:
            records = self._aligner.release(self.release_limit, self._watermark_limit())

        watermark = self._aligner.watermark
        gaps = []
        for partition, gap in list(self._gaps.items()):
            if gap.ends_at is not None and gap.ends_at <= watermark:
                gaps.append(Gap(partition.topic, gap.lost))
                del self._gaps[partition]
        positions = dict(self._initial_positions)
        positions.update({topic: self._position_of(topic) for topic in self._topics})
        source_position = SourcePosition(watermark, positions, self._aligner.expiry_watermark)
        return Release(records, gaps, source_position)

    def advance_while_idle(self, until: int) -> SourcePosition:
        """Notes that no idle partition grew before this time, and returns the new position."""
        for partition in self.partitions:
            self._aligner.caught_up(partition.name, until)
        return self.release().source_position

    def lags(self, source_position: SourcePosition) -> dict[str, int]:
        """Returns, for each topic, the number of offsets between this position and the ends."""
        offsets = stored_offsets(source_position.positions, self._topics, self._assignment)
        return {
            topic: sum(
                max(0, partition.end - by_index[partition.index])
                for partition in self._topics[topic]
                if partition.index in by_index
            )
            for topic, by_index in offsets.items()
        }

    def _release_limit_with_rows(self) -> int:
        """Returns how many records fit in a release, even if they are the largest ones held."""
        sizes = [
            len(value or b"")
            for partition in self.partitions
            for value in self._aligner.held(partition.name).values
        ]
        fits = np.cumsum(sorted(sizes, reverse=True)) <= _MAX_RELEASE_BYTES_WITH_ROWS
        if fits.all():
            return MAX_RELEASE_RECORDS
        return min(max(1, int(fits.sum())), MAX_RELEASE_RECORDS)

    def _position_of(self, topic: str) -> dict[str, Any]:
        """Returns the topic's position in stored form. Held records count as not yet read."""
        stored_partitions = []
        for partition in self._topics[topic]:
            held = self._aligner.held(partition.name) if self._is_assigned(partition) else None
            offset = int(held.positions[0]) if held else partition.offset
            stored = {"offset": offset, "epoch": partition.epoch_before(offset)}
            if gap := self._gaps.get(partition):
                stored["lost"] = gap.lost
            stored_partitions.append(stored)
        topic_id = self._topics[topic][0].topic_id
        return {"id": topic_id and str(topic_id), "partitions": stored_partitions}

    # Topics and partitions

    def _apply_metadata(self, client: BrokerClient, topic: Topic) -> None:
        """Starts, restarts or resumes a topic, and then updates its partitions and leaders.

        A topic without a stored position is new. One whose id differs from the stored id was
        deleted and recreated, so its stored offsets mean nothing.
        """
        name = topic.name
        is_tracked = name in self._topics
        position = self._position_of(name) if is_tracked else self._initial_positions.get(name)
        if not position:
            self._start_topic(client, topic)
        elif topic.id and position["id"] not in (None, str(topic.id)):
            self._restart_recreated_topic(client, topic, position)
        elif not is_tracked:
            self._resume_topic(topic, position)

        for index in range(len(self._topics[name]), len(topic.leaders)):
            log.info(
                "%s: the topic %s has a new partition, number %d, which is read from its start",
                self._monitor_name,
                name,
                index,
            )
            self._add(Partition(name, topic.id, index, offset=0))
        for partition, leader in zip(self._topics[name], topic.leaders, strict=False):
            partition.leader = leader

    def _start_topic(self, client: BrokerClient, topic: Topic) -> None:
        """Reads a topic from its earliest offsets, and drops any partitions of the same name."""
        starts = earliest_offsets(client, partitions_of(topic))
        for former in filter(self._is_assigned, self._topics.pop(topic.name, [])):
            self._aligner.remove(former.name)
            self._gaps.pop(former, None)
        for partition in sorted(starts, key=lambda partition: partition.index):
            partition.seek(starts[partition])
            self._add(partition)
        log.info("%s: reading %s from its start", self._monitor_name, topic.name)

    def _resume_topic(self, topic: Topic, position: Mapping[str, Any]) -> None:
        for index, stored in enumerate(position["partitions"]):
            partition = Partition(topic.name, topic.id, index, stored["offset"], stored["epoch"])
            self._add(partition)
            if "lost" in stored and self._is_assigned(partition):
                self._gaps[partition] = _OpenGap(stored["lost"])

    def _restart_recreated_topic(
        self, client: BrokerClient, topic: Topic, old_position: Mapping[str, Any]
    ) -> None:
        """Starts over on a topic that has a new id. The reader of partition 0 reports the gap."""
        self._start_topic(client, topic)
        self._deleted_topic_ids.add(old_position["id"])
        first_partition = self._topics[topic.name][0]
        if self._is_assigned(first_partition):
            unreported = sum(stored.get("lost", 0) for stored in old_position["partitions"])
            self._gaps[first_partition] = _OpenGap(unreported)
        message = "%s: gap in %s: the topic was deleted and recreated, so it is read from its start"
        log.warning(message, self._monitor_name, topic.name)

    def _add(self, partition: Partition) -> None:
        self._topics.setdefault(partition.topic, []).append(partition)
        if self._is_assigned(partition):
            self._aligner.add(partition.name, self._streams_by_topic[partition.topic])

    def _is_assigned(self, partition: Partition) -> bool:
        return self._assignment.has(partition.topic, partition.index)

    # Gaps

    def _skip_gap(self, partition: Partition, skip: Skip) -> None:
        """Moves past unreadable offsets, and adds them to the partition's unreported gap."""
        log.warning(
            "%s: gap in %s: %s; continuing from offset %d instead of %d",
            self._monitor_name,
            partition.name,
            skip.why,
            skip.to_offset,
            partition.offset,
        )
        earlier = self._gaps.get(partition, _OpenGap(lost=0))
        self._gaps[partition] = _OpenGap(earlier.lost + skip.lost)
        partition.seek(skip.to_offset)

    def _find_end_of_gap(self, partition: Partition) -> None:
        """Ends an open gap at the partition's next record, or at the time that it caught up."""
        gap = self._gaps.get(partition)
        if gap and gap.ends_at is None:
            arrival = self._aligner.next_arrival(partition.name)
            gap.ends_at = partition.caught_up_at if arrival is None else arrival

    def _watermark_limit(self) -> int | None:
        """Returns how far the next release may advance the watermark, or None if there is no limit.

        A gap gets its time from the delivery that reports it. So one release stops just before the
        end of the earliest gap, and the next stops exactly on it.
        """
        ends = [gap.ends_at for gap in self._gaps.values() if gap.ends_at is not None]
        if not ends:
            return None
        just_before = min(ends) - 1
        return just_before if self._aligner.watermark < just_before else min(ends)


def _limits_per_partition(partition_count: int, budget_fraction: float) -> tuple[int, int]:
    """Returns how many records and how many bytes each partition may take at a time."""
    record_count = int(budget_fraction * MAX_RELEASE_RECORDS / partition_count)
    full_bytes = min(_FETCH_BYTES // partition_count, _MAX_BYTES_PER_PARTITION)
    byte_count = int(budget_fraction * full_bytes)
    return max(record_count, _MIN_RECORDS_PER_PARTITION), max(byte_count, _MIN_BYTES_PER_PARTITION)
