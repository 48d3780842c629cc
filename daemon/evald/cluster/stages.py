"""What each kind of task does, out of the same reader, join and pipeline as a single daemon's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from evald.cluster import contents
from evald.cluster.contents import Loss
from evald.cluster.merge import Merge
from evald.cluster.parcel import Parcel
from evald.cluster.preflight import check_state
from evald.cluster.published import SNAPSHOT, snapshot_as_data
from evald.cluster.routing import Turns, split
from evald.cluster.task_store import TaskStore
from evald.cluster.tasks import Role, Task, Topology
from evald.config.kafka import Kafka
from evald.config.monitor import Monitor
from evald.feed import POSITIONS, Bookmark, Delivery
from evald.join.join import Join
from evald.pipeline import has_news, monitor_keyspace
from evald.service.monitoring import Monitoring
from evald.snapshot import Sample
from evald.state.id_keyspace import id_keyspace
from evald.summaries.ledger import Reading
from evald.task_logs import Appended, Log, LogReader
from evald.times import NO_TIME


class TaskInput(Protocol):
    """A task's share of the monitor's topics."""

    def start(self, bookmark: Bookmark) -> Iterator[Delivery]: ...

    def committed(self, bookmark: Bookmark) -> None: ...


@dataclass(frozen=True)
class Surroundings:
    task: Task
    topology: Topology
    monitor: Monitor
    kafka: Kafka | None  # for `pairs`
    store: TaskStore
    reader: LogReader
    input: TaskInput


class Stage(ABC):
    """`pause` is called in the middle of long work, and may take a checkpoint."""

    def __init__(self, around: Surroundings, pause: Callable[[], None]) -> None:
        self._around, self._pause = around, pause
        self._monitor, self._store = around.monitor, around.store
        self._keyspace = monitor_keyspace(around.store.root, around.task.monitor)
        check_state(around.task.monitor, around.monitor, self._keyspace)
        self.has_news = True  # since the last checkpoint, besides the moving of the clock
        self.health: list[Sample] = []  # of its input, with why that cannot be read
        self.problem: str | None = None

    @abstractmethod
    def work(self) -> bool:
        """A little. Returns False if the caller should wait a moment before asking for more."""

    def publish(self) -> None:  # noqa: B027
        """Adds to the next checkpoint what every node is to serve, if it has that."""

    def checkpoint(self) -> None:
        self._save()
        self._store.root.commit()
        self.has_news = False
        self._committed()

    def close(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def _save(self) -> None: ...

    @abstractmethod
    def _committed(self) -> None: ...

    def _send(self, log: Log, parcel: Parcel) -> None:
        self._store.outgoing.append(Appended(log, b"", parcel.pack(self._monitor)))

    def _trim_ids(self, join: Join) -> None:
        self._store.trim_ids(join.clock, join.oldest_wait, self._monitor.wait or -NO_TIME)


class Router(Stage):
    def __init__(self, around: Surroundings, pause: Callable[[], None]) -> None:
        super().__init__(around, pause)
        self._clock, self._watermark = self._keyspace.get("clocks", [NO_TIME, NO_TIME])
        self._positions = self._keyspace.get(POSITIONS, {})
        self._turns = Turns(self._keyspace)
        self._deliveries = around.input.start(self._bookmark)
        self._lanes = [
            around.topology.events(around.task.number, j) for j in around.topology.shards
        ]

    def work(self) -> bool:
        delivery = next(self._deliveries)
        bookmark, events = delivery.bookmark, delivery.events
        self.health, self.problem = delivery.health, delivery.problem
        self._clock, self._positions = bookmark.clock, bookmark.positions
        self._watermark = bookmark.clock if bookmark.watermark is None else bookmark.watermark
        if has_news(events) or delivery.gaps:
            self.has_news = True
            self._turns.give(events, self._clock)
            losses = [Loss(gap.records, self._clock) for gap in delivery.gaps]
            keeper = self._around.task.number
            for shard, own in enumerate(split(events, len(self._lanes), keeper)):
                lost = losses if shard == keeper else []
                parcel = contents.events_parcel(own, lost, self._clock, self._watermark)
                self._send(self._lanes[shard], parcel)
        return True

    @property
    def _bookmark(self) -> Bookmark:
        return Bookmark(self._clock, self._positions, self._watermark)

    def _save(self) -> None:
        for lane in self._lanes:
            self._send(lane, Parcel(self._clock, self._watermark))
        self._keyspace.update("clocks", [self._clock, self._watermark])
        self._keyspace.update(POSITIONS, self._positions)
        self._turns.save()

    def _committed(self) -> None:
        self._around.input.committed(self._bookmark)


class Joiner(Stage):
    def __init__(self, around: Surroundings, pause: Callable[[], None]) -> None:
        super().__init__(around, pause)
        topology, number = around.topology, around.task.number
        lanes = [topology.events(router, number) for router in topology.shards]
        self._merge = Merge(lanes, around.reader, self._monitor, self._keyspace)
        self._lane = topology.changes(number)
        ids = id_keyspace(self._monitor, self._keyspace)
        self._join = Join(self._monitor, self._keyspace.under("join"), ids and ids.under("join"))

    def work(self) -> bool:
        parcel, join = self._merge.take(), self._join
        events, losses = contents.events_in(parcel, self._monitor)
        if has_news(events) or losses:
            self.has_news = True
            reading = Reading.of(events, join.clock)
            self._send(self._lane, contents.reading_parcel(reading, losses, *self._clocks))
        for changes in join.apply(events, parcel.clock, parcel.watermark):
            self.has_news = True
            watermark = min(join.watermark, changes.clock)
            parcel = contents.changes_parcel(changes, join.origins, self._monitor, watermark)
            self._send(self._lane, parcel)
            if join.is_in_mid_leap:
                self._pause()
        return self._merge.is_behind

    @property
    def _clocks(self) -> tuple[int, int]:
        return self._join.reached, min(self._join.watermark, self._join.reached)

    def _save(self) -> None:
        self._send(self._lane, Parcel(*self._clocks))
        self._merge.save()
        self._join.save()
        self._trim_ids(self._join)

    def _committed(self) -> None:
        self._merge.committed()


class _Summing(Stage):
    """A task that has the monitor's summaries, and publishes its snapshot with them."""

    def __init__(self, around: Surroundings, pause: Callable[[], None]) -> None:
        super().__init__(around, pause)
        self._monitoring = Monitoring(
            around.task.monitor, around.monitor, around.store.root, True, around.kafka
        )

    def close(self) -> None:
        self._monitoring.close()

    def _apply(self, delivery: Delivery) -> None:
        monitoring = self._monitoring
        monitoring.note(replace(delivery, health=[]))  # that goes out with the node's status
        monitoring.apply(delivery.events, delivery.bookmark.clock, self._pause)
        self.has_news |= monitoring.ship() or has_news(delivery.events)

    def publish(self) -> None:
        self._store.root.put(SNAPSHOT, snapshot_as_data(self._monitoring.snapshot()))

    def _save(self) -> None:
        self._monitoring.save()

    def _committed(self) -> None:
        self._monitoring.committed()


class Summariser(_Summing):
    def __init__(self, around: Surroundings, pause: Callable[[], None]) -> None:
        super().__init__(around, pause)
        lanes = list(map(around.topology.changes, around.topology.shards))
        self._merge = Merge(lanes, around.reader, self._monitor, self._keyspace)
        self._none = self._monitoring.pipeline.join.no_changes()

    def work(self) -> bool:
        parcel, monitoring = self._merge.take(), self._monitoring
        self.has_news |= bool(parcel.tables or parcel.notes)
        for reading, losses in contents.readings_in(parcel):
            monitoring.log(reading.rejections)
            monitoring.pipeline.note(reading)
            for loss in losses:
                monitoring.pipeline.interrupt(*loss)
        if parcel.tables:
            monitoring.pipeline.join.admit_origins(parcel.texts.get("origins", {}))
            monitoring.pipeline.add(contents.changes_in(parcel, self._none, self._monitor))
        bookmark = Bookmark(parcel.clock, {}, parcel.watermark)
        self._apply(Delivery(monitoring.name, monitoring.no_events, bookmark))
        return self._merge.is_behind

    def _save(self) -> None:
        self._merge.save()
        super()._save()

    def _committed(self) -> None:
        super()._committed()
        self._merge.committed()


class Unsharded(_Summing):
    def __init__(self, around: Surroundings, pause: Callable[[], None]) -> None:
        super().__init__(around, pause)
        self._deliveries = around.input.start(self._monitoring.bookmark)

    def work(self) -> bool:
        delivery = next(self._deliveries)
        self.health, self.problem = delivery.health, delivery.problem
        self._apply(delivery)
        return True

    def _save(self) -> None:
        super()._save()
        self._trim_ids(self._monitoring.pipeline.join)

    def _committed(self) -> None:
        super()._committed()
        self._around.input.committed(self._monitoring.bookmark)


STAGES: dict[Role, Callable[[Surroundings, Callable[[], None]], Stage]] = {
    "router": Router,
    "join": Joiner,
    "summariser": Summariser,
    "all": Unsharded,
}
