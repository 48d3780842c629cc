"""Runs one monitor's loop: it fetches, releases and decodes records, and delivers the events.

The loop never ends because of Kafka or the schema registry. While one of them fails, it keeps
retrying, and every delivery says what the problem is. A delivery's position covers exactly the
events that have been delivered so far.

A *delivery* is one `SourceBatch`. Fetched records wait in a buffer until no partition can still
yield an earlier one. They are then *released*, in order of arrival. A *position* holds the offsets
to resume from and the *watermark*, which is the time up to which records have been released. A
*gap* reports records that were lost, for example to retention.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace

from evald.clock import wall_clock
from evald.config.kafka import Kafka
from evald.config.root import Config
from evald.decode.registry import RegistryUnavailableError
from evald.join.alignment import count_mistimed, latest_believed_timestamp, timestamp_tolerance
from evald.kafka.client import BrokerClientPool
from evald.kafka.feed.decoding import Decoded, DecoderPool, Released, TopicDecoders
from evald.kafka.feed.partition_set import (
    ALL_PARTITIONS,
    Assignment,
    FetchBudget,
    PartitionSet,
    Release,
)
from evald.kafka.feed.polling import METADATA_REFRESH_SECONDS, POLL_SECONDS, IdlePartitionPoller
from evald.kafka.partition import NO_EPOCH
from evald.kafka.problems import UnreadableError
from evald.model.events import Events
from evald.model.source import Gap, SourceBatch, SourcePosition, health
from evald.times import DAY, NO_TIME

log = logging.getLogger(__name__)

# Failures are reported only once they have lasted this long. A change of leader takes less.
_GRACE_SECONDS = 2
_RETRY_SECONDS = 1
# In a backlog, a delivery is made once it has this many events, or has been gathered for this long.
GATHERED_EVENTS = 120_000
_MAX_GATHERING_SECONDS = 1
# A delivery has fewer events if its predictions are larger than this, as with many classes.
_BYTES_PER_EVENT = 128
# The detectors' work grows with the time that a delivery covers, and the daemon does it in one go.
_MAX_GATHERED_SPAN = DAY


@dataclass
class _Round:
    """Holds the records that one round has released, until they are delivered."""

    release: Release
    decoding: Future[Decoded] | None = None  # This is set if a worker is decoding them.


class MonitorReader:
    """Reads one monitor's topics from a position on.

    With a `poller`, it uses the poller's connections, and sleeps while there is nothing to read.
    """

    def __init__(
        self,
        name: str,
        config: Config,
        kafka: Kafka,
        source_position: SourcePosition,
        poller: IdlePartitionPoller | None = None,
        assignment: Assignment = ALL_PARTITIONS,
        decoder_pool: DecoderPool | None = None,
    ) -> None:
        """Prepares to read the monitor `name`. It connects only when deliveries are asked for.

        `assignment` says which input partitions to read: all of them in a single daemon, and one
        task's in a cluster. `assignment.extra_topics` maps the topics that are read besides the
        config's to their decoders. A cluster uses it for events that were posted over HTTP.
        """
        self._name = name
        self._monitor = monitor = config.monitors[name]
        self._assignment = assignment
        self._decoders = TopicDecoders(config, name, assignment.extra_topics)
        self._decoder_pool = decoder_pool
        self._poller = poller
        self._pool = poller.pool if poller else BrokerClientPool.shared(kafka)
        self._fetch_budget = poller.fetch_budget if poller else FetchBudget()
        self._wakeup = threading.Event()
        self._partition_set = PartitionSet(name, monitor, source_position, assignment)
        self._source_position = source_position
        self._latest_timestamp = NO_TIME
        self._refresh_metadata_at = 0.0
        # The reader starts as if it had been failing, so that a first failure is reported at once.
        self._failing_since: float | None = -_GRACE_SECONDS
        self._kafka_problem: str | None = None
        self._logged_problem: str | None = None

    def deliveries(self) -> Iterator[SourceBatch]:
        """Yields deliveries forever. It blocks between them while there is nothing to read.

        In a backlog, one delivery combines many rounds. The join and the summaries take far less
        time for each event of a large batch.
        """
        gathered: list[SourceBatch] = []
        for delivery, is_more_ready in self._rounds():
            if not gathered:
                deliver_at = time.monotonic() + _MAX_GATHERING_SECONDS
            if _can_be_combined(delivery):
                gathered.append(delivery)
                budget = self._fetch_budget
                # While fetches are being shrunk to save memory, combining them would undo that.
                max_events = GATHERED_EVENTS * budget.even_share if budget.fraction == 1 else 0
                has_room = _has_room(gathered, max_events)
                if not (is_more_ready and has_room and time.monotonic() < deliver_at):
                    yield _take_combined(gathered)
            else:
                if gathered:
                    yield _take_combined(gathered)
                yield delivery
            del delivery  # This saves memory, as hundreds of readers may be waiting for records.

    def hurry(self) -> None:
        """Makes the next round start at once. Any thread may call it."""
        self._wakeup.set()

    def close(self) -> None:
        if not self._poller:
            self._pool.release()

    def _rounds(self) -> Iterator[tuple[SourceBatch, bool]]:
        """Yields the delivery of each round, and whether the next one will follow without a wait.

        In a backlog, the fetching runs a few rounds ahead of the pool's decoding.
        """
        pending = deque[_Round]()
        while True:
            started_at = time.monotonic()
            self._wakeup.clear()
            has_moved = self._read()
            pending.append(_Round(self._partition_set.release()))
            released_count = sum(map(len, pending[-1].release.records.values()))
            made_progress = has_moved or released_count > 0
            has_backlog = self._failing_since is None and (
                released_count >= self._partition_set.release_limit
                or (made_progress and self._partition_set.is_behind)
            )
            rounds_ahead = 0
            if has_backlog and (pool := self._decoder_pool) and pool.size:
                rounds_ahead = math.ceil(pool.size * self._fetch_budget.even_share)
                records = pending[-1].release.records
                pending[-1].decoding = pool.submit(self._name, records, wall_clock())
            while len(pending) > rounds_ahead:
                yield from self._finish_round(pending.popleft(), has_backlog or bool(pending))
            if not has_backlog:
                self._wait_for_next_round(started_at, made_progress, released_count)

    def _finish_round(
        self, this_round: _Round, is_more_ready: bool
    ) -> Iterator[tuple[SourceBatch, bool]]:
        """Yields the round's delivery, after empty ones while the schema registry is down."""
        released, gaps, source_position = this_round.release
        while True:
            try:
                decoding, this_round.decoding = this_round.decoding, None
                decoded = (
                    decoding.result() if decoding else self._decoders.decode(released, wall_clock())
                )
                break
            except RegistryUnavailableError as error:
                yield self._make_delivery(Events.empty(self._monitor), [], str(error)), False
                time.sleep(_RETRY_SECONDS)
                self._read()  # This keeps the reported lag up to date.
        events = self._combine(decoded, released)
        # The position moves only here, as deliveries during a retry lack the released events.
        self._source_position = source_position
        del this_round, released, decoding, decoded  # The reader may now wait long to deliver.
        yield self._make_delivery(events, gaps, self._kafka_problem), is_more_ready

    def _wait_for_next_round(
        self, started_at: float, made_progress: bool, released_count: int
    ) -> None:
        if self._kafka_problem:
            time.sleep(_RETRY_SECONDS)
        elif self._failing_since is not None:
            if not released_count:
                time.sleep(POLL_SECONDS)  # This ignores `hurry`, which would not help.
        elif self._poller and not made_progress and self._partition_set.is_idle:
            self._sleep_while_idle(self._poller)
        else:
            self._wakeup.wait(started_at + POLL_SECONDS - time.monotonic())

    def _sleep_while_idle(self, poller: IdlePartitionPoller) -> None:
        """Sleeps while the poller watches the partitions, and then catches up on the watermark.

        The poller advances the daemon's watermark meanwhile. `idle_until` is the last wall-clock
        time at which it found no new records. The reader adopts it, so that its next delivery does
        not take the watermark back.
        """
        # A log diverges only under a new leader, which the poller notices without the epoch.
        # Leaving it out lets two monitors at the end of one partition share a single fetch.
        partitions = self._partition_set.partitions
        places = [partition.place._replace(epoch=NO_EPOCH) for partition in partitions]
        idle_until = poller.sleep(self._name, self._partition_set.metadata, places, self._wakeup)
        self._source_position = self._partition_set.advance_while_idle(idle_until)

    def _read(self) -> bool:
        """Fetches once, notes any failure, and returns whether that made progress."""
        started_at = time.monotonic()
        try:
            with self._pool.borrowed() as client:
                if self._failing_since is not None or started_at >= self._refresh_metadata_at:
                    self._partition_set.refresh_metadata(client)
                    self._refresh_metadata_at = started_at + METADATA_REFRESH_SECONDS
                # To bound memory, fetches shrink when many monitors lag. The first update counts
                # this monitor before its fetch is sized, and the second drops it if it caught up.
                self._fetch_budget.update(self._name, self._partition_set.has_lag)
                has_moved = self._partition_set.read(client, self._fetch_budget.fraction)
                self._fetch_budget.update(self._name, self._partition_set.has_lag)
        except UnreadableError as error:
            if self._failing_since is None:
                self._failing_since = started_at
            if time.monotonic() - self._failing_since >= _GRACE_SECONDS:
                self._kafka_problem = str(error)
            return False
        self._failing_since = None
        self._kafka_problem = None
        return has_moved

    def _combine(self, decoded: Decoded, released: Released) -> Events:
        """Returns the events that were decoded from the released records as one batch.

        It also counts the *mistimed* records: those with no timestamp, or with one that is more
        than the tolerance after the arrival time that join/alignment.py gave them. All other
        timestamps are *believed*, and deliveries report the latest of those.
        """
        for partition_name, part in decoded:
            # A cluster's task puts the partition in the events' sequence numbers, so that shards
            # can merge events in the order that a single daemon would have.
            self._assignment.mark(partition_name, part)
        parts = [part for _, part in decoded]
        events = Events.concatenate(parts) if parts else Events.empty(self._monitor)

        tolerance = timestamp_tolerance(self._monitor.wait)
        mistimed = 0
        for records in released.values():
            mistimed += count_mistimed(records, tolerance)
            latest = latest_believed_timestamp(records, tolerance)
            self._latest_timestamp = max(self._latest_timestamp, latest)
        return replace(events, mistimed=mistimed)

    def _make_delivery(self, events: Events, gaps: list[Gap], problem: str | None) -> SourceBatch:
        self._log_if_changed(problem)
        # A lag that cannot be measured is left out, because the last one known would look healthy.
        is_lag_known = self._failing_since is None
        lags = self._partition_set.lags(self._source_position) if is_lag_known else {}
        return SourceBatch(
            self._name,
            events,
            self._source_position,
            gaps,
            health(problem, lags),
            problem,
            self._latest_timestamp,
        )

    def _log_if_changed(self, problem: str | None) -> None:
        if problem == self._logged_problem:
            return
        if problem:
            log.warning("%s: %s", self._name, problem)
        else:
            log.info("%s: reading from Kafka has resumed", self._name)
        self._logged_problem = problem


def _can_be_combined(delivery: SourceBatch) -> bool:
    """Returns False if anything but its events depends on the delivery's own watermark.

    A gap is dated by that watermark. A trailing expiry watermark protects the partners of exactly
    this delivery's events, so a later one must not replace it.
    """
    position = delivery.source_position
    is_expiry_held_back = position.expiry_watermark not in (None, position.watermark)
    return not (delivery.gaps or delivery.problem or is_expiry_held_back)


def _has_room(deliveries: list[SourceBatch], max_events: float) -> bool:
    span = deliveries[-1].source_position.watermark - deliveries[0].source_position.watermark
    batches = [delivery.events for delivery in deliveries]
    return (
        span < _MAX_GATHERED_SPAN
        and sum(len(events) + len(events.rejections) for events in batches) < max_events
        and sum(events.predictions.nbytes for events in batches) < max_events * _BYTES_PER_EVENT
    )


def _take_combined(deliveries: list[SourceBatch]) -> SourceBatch:
    """Empties a list of consecutive deliveries, and returns them as one."""
    last, parts = deliveries[-1], [delivery.events for delivery in deliveries]
    deliveries.clear()
    return last if len(parts) == 1 else replace(last, events=Events.concatenate(parts))
