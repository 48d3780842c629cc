"""Defines what each kind of task computes, from the same parts that a single daemon uses.

    Router      decodes its share of the input partitions, and sends each event to its id's join
    Joiner      merges the routers' events, joins them, and sends the changes on
    Summarizer  merges the joins' changes, aggregates them, and publishes a snapshot
    Unsharded   does all of that in one task, for a cluster with one shard

A stage only stages its writes and queues its output. Its checkpoint commits both in one
transaction, so a sharded monitor gives the same results as a single daemon through any failure.

*Changes* are a join's output, such as the pairs that it formed. A *channel* is a partition that
carries batches from one task to another. The *watermark* is the time up to which input has been
read, and the *expiry watermark* is the time up to which waits may end. A *gap* is a run of input
records that were deleted before they could be read.
A *shard* is the share of the ids that one join handles. To *stage* a write is to hold it in memory
until the next checkpoint. A stage is *dirty* if it has work that no checkpoint has committed yet.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from evald.cluster import wire
from evald.cluster.preflight import check_state
from evald.cluster.publishing import SnapshotWriter
from evald.cluster.routing import Sequencer, split_by_shard
from evald.cluster.runtime.shuffle import Merge, ShuffleBatch
from evald.cluster.runtime.task_store import TaskStore
from evald.cluster.runtime.topology import Role, Task, Topology
from evald.cluster.runtime.worker import CheckpointIntervals
from evald.cluster.wire import InputGap
from evald.config.kafka import Kafka
from evald.config.monitor import Monitor
from evald.join.join import Join
from evald.model.changes import Changes, Counts, IngestCounts
from evald.model.snapshot import Sample
from evald.model.source import POSITIONS, SourceBatch, SourcePosition
from evald.multilabel import open_aggregator
from evald.service.monitor_task import MonitorOutputs, MonitorTask
from evald.state.erasure import record_erasure
from evald.state.monitor import monitor_keyspace
from evald.state.progress import JoinProgress, join_keyspace
from evald.task_logs import Log, LogReader, OutgoingLogRecord
from evald.times import NO_TIME

ROUTER_WATERMARKS_KEY = "clocks"  # This spelling is part of the stored format.
_ENDLESS_WAIT = -NO_TIME  # NO_TIME is far in the past, so this is longer than any real wait.

# An idle router or join must still pass its watermark on, or the tasks after it would stand still.
_UPSTREAM_INTERVALS = CheckpointIntervals(dirty_seconds=0.5, idle_seconds=1)
_AGGREGATING_INTERVALS = CheckpointIntervals(dirty_seconds=1, idle_seconds=5)


class TaskInput(Protocol):
    """A task's share of the monitor's input topics."""

    def start(self, source_position: SourcePosition) -> Iterator[SourceBatch]:
        """Returns an endless stream of batches, which resumes from the given position."""

    def committed(self, source_position: SourcePosition) -> None:
        """Releases the input up to this position, which a checkpoint has made unnecessary."""


@dataclass(frozen=True)
class TaskContext:
    task: Task
    topology: Topology
    monitor: Monitor
    kafka: Kafka | None  # This is needed only to send the monitor's `pairs`.
    store: TaskStore
    reader: LogReader
    input: TaskInput
    checkpoint_if_due: Callable[[], None]  # A stage calls this at safe points within long work.


class BaseStage(ABC):
    """Implements the runtime's `Stage` protocol, apart from the work and the state to save."""

    checkpoint_intervals: CheckpointIntervals

    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._monitor = context.monitor
        self._store = context.store
        self._keyspace = monitor_keyspace(context.store.root, context.task.monitor)
        check_state(context.task.monitor, context.monitor, self._keyspace)
        self._snapshots = SnapshotWriter(context.store.root)
        self.is_dirty = True
        self.input_health: list[Sample] = []
        self.input_problem: str | None = None

    @abstractmethod
    def work(self) -> bool:
        """Does one bounded unit of work. Returns False if the worker should pause before more."""

    def publish(self) -> None:  # noqa: B027
        """Adds the monitor's snapshot to the next checkpoint, if this stage aggregates."""

    def checkpoint(self) -> None:
        self._save()
        self._store.root.commit()
        self.is_dirty = False
        self._committed()

    def close(self) -> None:  # noqa: B027
        """Closes any connections that the stage has opened."""

    @abstractmethod
    def _save(self) -> None:
        """Stages everything that the stage needs in order to resume."""

    @abstractmethod
    def _committed(self) -> None:
        """Releases the input that the checkpoint has made unnecessary."""

    def _open_merge(self, channels: list[Log]) -> Merge:
        """Opens the channels as one stream in order of time, from the last checkpoint on."""
        unpack = partial(wire.unpack_for_merge, monitor=self._monitor)
        return Merge(channels, self._context.reader, unpack, self._keyspace)

    def _send(self, channel: Log, batch: ShuffleBatch) -> None:
        """Queues a batch for the next checkpoint's transaction."""
        packed = wire.pack_batch(batch, self._monitor)
        self._store.outgoing.append(OutgoingLogRecord(channel, b"", packed))

    def _trim_ids(self, join: Join) -> None:
        """Lets Kafka delete the logged state of ids that are no longer waiting."""
        wait = self._monitor.wait or _ENDLESS_WAIT
        self._store.trim_ids(join.progress.watermark, join.oldest_wait, wait)


class Router(BaseStage):
    """Decodes a fixed share of the input partitions, and splits their events among the joins."""

    checkpoint_intervals = _UPSTREAM_INTERVALS

    def __init__(self, context: TaskContext) -> None:
        super().__init__(context)
        watermarks = self._keyspace.get(ROUTER_WATERMARKS_KEY, [NO_TIME, NO_TIME])
        self._watermark, self._expiry_watermark = watermarks
        self._positions = self._keyspace.get(POSITIONS, {})
        self._sequencer = Sequencer(self._keyspace)
        self._source_batches = context.input.start(self._source_position)
        topology, router = context.topology, context.task.shard
        self._channels = [topology.events_channel(router, join) for join in topology.shards]

    def work(self) -> bool:
        batch = next(self._source_batches)
        self.input_health = batch.health
        self.input_problem = batch.problem
        position = batch.source_position
        self._positions = position.positions
        self._watermark = position.watermark
        self._expiry_watermark = (
            position.watermark if position.expiry_watermark is None else position.expiry_watermark
        )
        if not batch.events.is_empty or batch.gaps:
            self.is_dirty = True
            self._route(batch)
        return True

    def _route(self, batch: SourceBatch) -> None:
        self._sequencer.number(batch.events, self._watermark)
        gaps = [InputGap(gap.records, self._watermark) for gap in batch.gaps]
        # Gaps and rejections have no id, so they go to the join with this router's own number.
        home_shard = self._context.task.shard
        parts = split_by_shard(batch.events, len(self._channels), home_shard)
        for shard, events in enumerate(parts):
            encoded = wire.encode_events(
                events, gaps if shard == home_shard else [], self._watermark, self._expiry_watermark
            )
            self._send(self._channels[shard], encoded)

    @property
    def _source_position(self) -> SourcePosition:
        return SourcePosition(self._watermark, self._positions, self._expiry_watermark)

    def _save(self) -> None:
        # An empty batch passes the watermarks on, even to a join that got no events.
        for channel in self._channels:
            self._send(channel, ShuffleBatch(self._watermark, self._expiry_watermark))
        self._keyspace.update(ROUTER_WATERMARKS_KEY, [self._watermark, self._expiry_watermark])
        self._keyspace.update(POSITIONS, self._positions)
        self._sequencer.save()

    def _committed(self) -> None:
        self._context.input.committed(self._source_position)


class Joiner(BaseStage):
    """Joins the events of one shard's ids, and sends the resulting changes to the summarizer."""

    checkpoint_intervals = _UPSTREAM_INTERVALS

    def __init__(self, context: TaskContext) -> None:
        super().__init__(context)
        topology, shard = context.topology, context.task.shard
        inputs = [topology.events_channel(router, shard) for router in topology.shards]
        self._merge = self._open_merge(inputs)
        self._output = topology.changes_channel(shard)
        self._join = Join(self._monitor, self._keyspace)

    def work(self) -> bool:
        join = self._join
        batch = self._merge.take()
        events, gaps = wire.decode_events(batch, self._monitor)
        # Counts carry the watermarks from before this batch, since its rows may yet follow them.
        watermarks_before = self._output_watermarks
        if gaps:
            self._send_counts(IngestCounts(Counts()), gaps, watermarks_before)
        for changes in join.apply(events, batch.watermark, batch.expiry_watermark):
            for counts in changes.ingest:
                self._send_counts(counts, [], watermarks_before)
            if changes.has_join_results:
                self.is_dirty = True
                origins = join.progress.origins.texts
                self._send(self._output, wire.encode_changes(changes, origins, self._monitor))
            if join.has_pending_work:
                self._context.checkpoint_if_due()
        return self._merge.is_behind

    def _send_counts(
        self, counts: IngestCounts, gaps: list[InputGap], watermarks: tuple[int, int]
    ) -> None:
        self.is_dirty = True
        self._send(self._output, wire.encode_ingest_counts(counts, gaps, *watermarks))

    @property
    def _output_watermarks(self) -> tuple[int, int]:
        """The watermark and expiry watermark up to which the join's output is complete."""
        joined_until = self._join.joined_until
        return joined_until, min(self._join.progress.expiry_watermark, joined_until)

    def _save(self) -> None:
        # An empty batch passes the watermarks on, even if nothing has changed.
        self._send(self._output, ShuffleBatch(*self._output_watermarks))
        self._merge.save()
        self._join.save()
        self._trim_ids(self._join)

    def _committed(self) -> None:
        self._merge.committed()


class Summarizer(BaseStage):
    """Aggregates the merged changes of all the joins, and publishes the monitor's snapshot."""

    checkpoint_intervals = _AGGREGATING_INTERVALS

    def __init__(self, context: TaskContext) -> None:
        super().__init__(context)
        name, monitor, topology = context.task.monitor, context.monitor, context.topology
        self._outputs = MonitorOutputs(name, monitor, self._keyspace, context.kafka)
        self._progress = JoinProgress(join_keyspace(self._keyspace))
        self._aggregator = open_aggregator(
            name, monitor, self._keyspace, on_pairs=self._outputs.add_pairs
        )
        self._merge = self._open_merge([topology.changes_channel(join) for join in topology.shards])
        self._no_changes = Changes.empty(monitor, NO_TIME)

    def work(self) -> bool:
        batch = self._merge.take()
        for counts, gaps in wire.decode_ingest_counts(batch):
            self._outputs.log_rejections(counts.rejections)
            for gap in gaps:
                self._aggregator.record_gap(gap.records, gap.watermark)
        changes = wire.decode_changes(batch, self._no_changes, self._monitor)
        self._progress.advance(changes.watermark, changes.expiry_watermark)
        self._progress.origins.admit(changes.origins)
        self._aggregator.apply(changes)
        if forgotten := changes.forgotten:
            self._aggregator.forget(forgotten)
            self._outputs.forget_pairs(forgotten)
            record_erasure(self._keyspace, forgotten.now.item(-1))
        has_shipped = self._outputs.ship_pairs(self._aggregator)
        self.is_dirty |= has_shipped or bool(batch.tables or batch.notes)
        return self._merge.is_behind

    def publish(self) -> None:
        self._aggregator.refresh()
        snapshot = self._aggregator.snapshot()
        self._snapshots.stage(replace(snapshot, samples=snapshot.samples + self._outputs.samples()))

    def close(self) -> None:
        self._outputs.close()

    def _save(self) -> None:
        self._merge.save()
        self._progress.save()
        self._aggregator.save()
        self._outputs.save()

    def _committed(self) -> None:
        self._outputs.committed()
        self._merge.committed()


class Unsharded(BaseStage):
    """Does all the work of a monitor that has one shard, as a single daemon would."""

    checkpoint_intervals = _AGGREGATING_INTERVALS

    def __init__(self, context: TaskContext) -> None:
        super().__init__(context)
        self._monitor_task = MonitorTask(
            context.task.monitor,
            context.monitor,
            context.store.root,
            has_feed=True,
            kafka=context.kafka,
        )
        self._source_batches = context.input.start(self._monitor_task.source_position)

    def work(self) -> bool:
        monitor_task = self._monitor_task
        batch = next(self._source_batches)
        # The input's health goes out in the node's heartbeat, and so stays out of the snapshot.
        self.input_health = batch.health
        self.input_problem = batch.problem
        monitor_task.note(replace(batch, health=[]))
        watermark = batch.source_position.watermark
        monitor_task.apply(batch.events, watermark, self._context.checkpoint_if_due)
        self.is_dirty |= monitor_task.ship_pairs() or not batch.events.is_empty
        return True

    def publish(self) -> None:
        self._snapshots.stage(self._monitor_task.snapshot())

    def close(self) -> None:
        self._monitor_task.close()

    def _save(self) -> None:
        self._monitor_task.save()
        self._trim_ids(self._monitor_task.pipeline.join)

    def _committed(self) -> None:
        self._monitor_task.committed()
        self._context.input.committed(self._monitor_task.source_position)


STAGES: dict[Role, Callable[[TaskContext], BaseStage]] = {
    "router": Router,
    "join": Joiner,
    "summariser": Summarizer,
    "all": Unsharded,
}
