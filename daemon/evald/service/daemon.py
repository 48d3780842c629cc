"""The single daemon's main loop, which takes input, writes checkpoints and publishes snapshots.

It guarantees that nothing is acknowledged or shown before it is durable, so no counter goes back
after a crash. Each iteration touches only the monitors that have input or whose snapshot is due, so
hundreds of idle monitors cost little.

A monitor's *watermark* is the time up to which its input has been joined. A *snapshot* holds the
values of its metrics. A *fate* is what the join did with an event, and goes in the reply to a post.
*Pairs* are joined predictions and outcomes, which a monitor may send to Kafka. A *seed* builds a
new monitor's state from exported files, as if evald had always been running.

A write is *staged* until a *checkpoint* commits all staged writes at once. A *resident* monitor
keeps its windows in memory, and the others are evicted. An *outbox* holds pairs not yet sent.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

from evald.aggregator import Aggregator
from evald.clock import WALL, wall_clock
from evald.config.root import Config
from evald.errors import EvaldError
from evald.model.events import Events
from evald.model.snapshot import Metric, MonitorSnapshot, Sample, Snapshot
from evald.model.source import EventSource, SourceBatch
from evald.service.ingest import RELOADED, Fates, Inbox, StoppedError, Submission
from evald.service.monitor_task import MonitorTask
from evald.service.queries import Queries
from evald.service.reloading import create_event_source
from evald.service.scheduling import ResidentSet, SnapshotScheduler, Watchdog
from evald.service.seeding import BackgroundSeed, QueuedEvents
from evald.state.keyspace import Keyspace
from evald.state.monitor import check_state_schema, monitor_keyspace, refuse_unfinished_seed
from evald.state.store import Store
from evald.times import NO_TIME, SECOND

STATE_BYTES = Metric(
    "evald_state_bytes", "The size of the state folder. It has no `monitor` label.", unit="bytes"
)
CLOCK_STEP = Metric(
    "evald_clock_step_seconds",
    "How far the machine's clock jumped, if it did so in the last hour. It has no `monitor` label.",
    unit="seconds",
)
CONFIG_REFUSED = Metric(
    "evald_config_refused",
    "1 if the last reload was refused, so that an older config is still in use. It has no "
    "`monitor` label.",
    unit="flag",
)

_SEEDING = "the monitor is being seeded"
_MAX_STAGED_WRITES = 20_000  # More than this brings the next checkpoint forward.
_MAX_EVENTS_PER_BATCH = 20_000  # Requests are joined together up to this many events.
_CHECKPOINT_INTERVAL_SECONDS = 1.0
# In a backlog, every checkpoint saves the summaries in full. A crash only means reading again.
_BACKLOG_CHECKPOINT_INTERVAL_SECONDS = 10.0
_SNAPSHOT_STEP_SECONDS = 0.1  # After so long, a snapshot lets the other monitors take their input.
_IDLE_WAIT_SECONDS = 0.5
# Nothing wakes the loop when a query may go on or a batch of pairs has been sent. So while either
# is pending, the loop waits for input only this long.
_BUSY_WAIT_SECONDS = 0.05


def process_samples(store: Store, is_config_refused: bool) -> list[Sample]:
    """Returns the metrics of the process as a whole, which have no `monitor` label."""
    return [
        STATE_BYTES.sample(store.size_bytes()),
        CLOCK_STEP.sample(WALL.recent_step() / SECOND),
        CONFIG_REFUSED.sample(is_config_refused),
    ]


class Daemon:
    latest: Snapshot  # Other threads read this. It is replaced whole, and never modified.

    def __init__(
        self,
        config: Config,
        store: Store,
        source: EventSource | None,
        seed: BackgroundSeed | None = None,
    ) -> None:
        """Opens every monitor, except those that `seed` is building. Those start when it finishes.

        `source` reads the monitors' topics, if any has one. It must leave out the seed's monitors.
        """
        self.inbox = Inbox(self._wake_source)
        self.queries = Queries(self.inbox.wake)
        self.watchdog = Watchdog()
        self.stopping = False
        self.is_config_refused = False
        self._root = Keyspace(store)
        self._source: EventSource | None = None
        self._snapshots: dict[str, MonitorSnapshot] = {}
        # A request is first unapplied, then unacknowledged, and is answered at the next checkpoint.
        self._unapplied = deque[Submission]()
        self._unacknowledged: list[tuple[Submission, Fates]] = []
        # All monitors stage their writes together, so each one that has changed must be saved.
        self._unsaved: set[MonitorTask] = set()
        self._with_unsent_pairs: set[MonitorTask] = set()
        self._hurried: set[str] = set()  # The source was asked for their next batch at once.
        self._seed = seed
        self._seed_queues = {
            name: QueuedEvents(name, config.monitors[name], self._root)
            for name in (seed.monitors if seed else ())
        }
        self._open_monitors(config, source, kept={})

    def check(self, config: Config) -> None:
        """Raises EvaldError if the stored state does not allow a switch to this config."""
        for name, monitor in config.monitors.items():
            # This root is never committed, so the check changes nothing.
            keyspace = monitor_keyspace(Keyspace(self._root.store), name)
            refuse_unfinished_seed(name, keyspace)
            check_state_schema(name, monitor, keyspace)

    def reconfigure(self, config: Config) -> None:
        """Switches to another config. Edited monitors resume from a checkpoint, as on a start."""
        self._refresh_and_checkpoint(self._tasks)
        old, new_source = self.config, create_event_source(config)
        # A reload keeps the same object for an unedited monitor. Even so, one that sends pairs is
        # reopened if the Kafka settings have changed, since it has a producer.
        kept = {
            name: self._tasks[name]
            for name, monitor in config.monitors.items()
            if name in self._tasks
            and monitor is old.monitors[name]
            and (config.kafka == old.kafka or not monitor.pairs)
        }
        for name in self._tasks.keys() - kept.keys():
            self._tasks[name].close()
            self.queries.turn_away(name, RELOADED)
        self.inbox.admit_only(config.monitors)
        self.is_config_refused = False

        with_topics = self._with_topics | (new_source.monitors if new_source else frozenset())
        # One source reads for all monitors, so a change to any of those replaces it.
        is_same_kafka = (config.kafka, config.schema_registry) == (old.kafka, old.schema_registry)
        if is_same_kafka and with_topics <= kept.keys():
            self._open_monitors(config, self._source, kept)
        else:
            self.close_source()
            self._open_monitors(config, new_source, kept)
            self.start_source()

    def start_source(self) -> None:
        """Starts reading each monitor's topics from the position that the monitor has reached."""
        if self._source is not None:
            positions = {name: self._tasks[name].source_position for name in self._with_topics}
            self._source.start(positions)

    def close_source(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            source.close()

    def take_input_until(self, is_done: Callable[[], bool]) -> None:
        """Reads input without serving anything, and then publishes a snapshot of every monitor.

        The demo uses this to start with a history.
        """
        if is_done():
            return
        while not is_done() and not self.stopping:
            self._take_input()
        self._publish(self._advance_to_present(name).snapshot() for name in self._tasks)

    def run(self, between_iterations: Callable[[], None] = lambda: None) -> None:
        """Runs until `stopping` is set. Requests that are still unanswered then get an error."""
        reason = "evald is stopping"
        try:
            while not self.stopping:
                self._take_input()
                self._do_what_is_due()
                if self._seed is None:
                    between_iterations()  # A reload waits for the seed, which uses the old config.
                elif self._seed.has_finished():
                    self._seed, self._seed_queues = None, {}
                    self.reconfigure(self.config)
            self._refresh_and_checkpoint(self._tasks)
        except EvaldError:
            reason = "evald cannot write its state"
            raise
        finally:
            self.inbox.close(reason)
            self.queries.close(reason)
            unacknowledged = (request for request, _ in self._unacknowledged)
            for request in [*self._unapplied, *unacknowledged]:
                request.durable.set_exception(StoppedError(reason))

    # Opening monitors

    def _open_monitors(
        self, config: Config, source: EventSource | None, kept: dict[str, MonitorTask]
    ) -> None:
        """Opens the config's monitors, except those in `kept`, which are running already."""
        self.config = config
        self._with_topics: frozenset[str] = source.monitors if source else frozenset()
        self._tasks: dict[str, MonitorTask] = {}
        self._residents = ResidentSet()
        old_snapshots, self._snapshots = self._snapshots, {}
        for name, monitor in config.monitors.items():
            if name in self._seed_queues:
                self._snapshots[name] = MonitorSnapshot(name, NO_TIME, [], [])
                continue
            task = self._tasks[name] = kept.get(name) or MonitorTask(
                name, monitor, self._root, name in self._with_topics, config.kafka, WALL
            )
            self._snapshots[name] = old_snapshots[name] if name in kept else task.snapshot()
            self._residents.note_activity(task.pipeline)
            self._residents.evict_others()
        self._with_unsent_pairs &= set(kept.values())
        self._unsaved.update(self._tasks.values())
        self._scheduler = SnapshotScheduler(self._tasks)
        opened = [task for name, task in self._tasks.items() if name not in kept]
        self._publish([task.snapshot() for task in opened if self._apply_seed_queue(task)])
        self._source = source

    def _apply_seed_queue(self, task: MonitorTask) -> bool:
        """Joins the events that were posted during a seed. Returns whether there were any.

        A batch leaves the queue in the checkpoint that saves its effects, so a crash cannot repeat
        it. Erasing is immediate and not staged, so it must follow a checkpoint.
        """
        if not (queue := QueuedEvents(task.name, task.pipeline.monitor, self._root)):
            return False
        for events in queue.take():
            task.apply_queued(events, self.watchdog.beat)
            self._unsaved.add(task)
            self._checkpoint()
        queue.erase()
        return True

    # Taking input

    def _wake_source(self) -> None:
        """Ends the loop's wait for the source. The web server's thread calls this."""
        if (source := self._source) is not None:
            source.wake()

    def _take_input(self) -> None:
        """Waits for input, but no longer than until other work is due, and applies it."""
        self.watchdog.beat()
        has_pending_work = self.queries or self._with_unsent_pairs
        longest_wait = _BUSY_WAIT_SECONDS if has_pending_work else _IDLE_WAIT_SECONDS
        timeout = min(longest_wait, self._scheduler.seconds_to_next)
        if self._source is None:
            self.inbox.wait(timeout)
        self._apply_input(self._source.poll(timeout) if self._source else [])

    def _apply_input(self, batches: Iterable[SourceBatch], skipping: str | None = None) -> None:
        """Applies these batches, and the waiting requests of all monitors but the skipped one."""
        for batch in batches:
            task = self._tasks[batch.monitor]
            self._hurried.discard(task.name)
            # This records the source's position. A batch that only moves the watermark ends here.
            if task.note(batch):
                self._apply(task, batch.events, self._take_requests(task))
        for name in self.inbox.monitors:
            if name == skipping:
                continue
            if name in self._seed_queues:
                self._queue_until_seeded(name)
            elif requests := self._take_requests(task := self._tasks[name]):
                self._apply(task, task.no_events, requests)
        if self._source is not None:
            self._hurry_for_waiting_requests(self._source)

    def _take_requests(self, task: MonitorTask) -> list[Submission]:
        """Takes the requests that arrived before any record that is still unread in a topic."""
        return self.inbox.take(task.name, task.read_until(wall_clock()))

    def _hurry_for_waiting_requests(self, source: EventSource) -> None:
        """Asks the source to read on at once wherever a request is waiting for it."""
        if waiting := self._with_topics.intersection(self.inbox.monitors):
            for name in waiting - self._hurried:
                source.hurry(name)
            self._hurried |= waiting
            self.inbox.turn_away_overdue(wall_clock(), waiting)

    def _queue_until_seeded(self, name: str) -> None:
        """Stores a monitor's requests for after its seed. They have no fates yet to report."""
        requests = []
        for request in self.inbox.take(name, wall_clock()):
            if request.events.forgets.any():  # Its answer must mean that the id has been erased.
                request.durable.set_exception(StoppedError(_SEEDING))
            else:
                requests.append(request)
        if requests:
            events = Events.concatenate([request.events for request in requests])
            self._seed_queues[name].add(events)
            self._unacknowledged += [(request, {}) for request in requests]

    def _apply(self, task: MonitorTask, events: Events, requests: list[Submission]) -> None:
        """Applies the source's events and the requests in order of arrival, in bounded batches."""
        self._unapplied += requests
        while (count := _requests_in_next_batch(self._unapplied)) < len(self._unapplied):
            watermark = self._unapplied[count - 1].arrival
            earlier_events, events = events.split(watermark)
            # The source's position already covers the later events. A checkpoint now would store
            # that position without them, and a crash would then lose them.
            self._apply_batch(
                task, earlier_events, watermark, count, may_checkpoint=not len(events)
            )
        self._apply_batch(task, events, task.read_until(wall_clock()), count)
        self._scheduler.note_activity(task.name, task.is_behind)
        self._residents.note_activity(task.pipeline)

    def _apply_batch(
        self,
        task: MonitorTask,
        events: Events,
        watermark: int,
        request_count: int,
        may_checkpoint: bool = True,
    ) -> None:
        """Applies the events together with the first `request_count` of the unapplied requests."""

        def checkpoint_if_due() -> None:
            self._unsaved.add(task)
            is_due = time.monotonic() >= self._checkpointed_at + self._checkpoint_interval_seconds
            if is_due or self._root.staged.are_caches_full:
                self._checkpoint()

        pause = checkpoint_if_due if may_checkpoint else self.watchdog.beat
        requests = list(islice(self._unapplied, request_count))
        for fates in task.apply(events, watermark, pause, requests):
            self._unacknowledged.append((self._unapplied.popleft(), fates))
        self._unsaved.add(task)

    def _advance_to_present(self, name: str) -> MonitorTask:
        """Advances a monitor's watermark. To save CPU, an idle one's moves only before a read."""
        task = self._tasks[name]
        self._apply_batch(task, task.no_events, task.read_until(wall_clock()), request_count=0)
        self._residents.note_reading(task.pipeline)
        return task

    # Checkpoints, snapshots, queries and pairs

    def _do_what_is_due(self) -> None:
        self._checkpoint_if_needed()
        snapshots = [self._snapshot_in_steps(name) for name in self._scheduler.due()]
        if snapshots or time.monotonic() >= self._published_at + self._checkpoint_interval_seconds:
            self._publish(snapshots)
        if self.queries.are_due:
            self.queries.take_turn(
                self._state_for_query,
                self._refresh_and_checkpoint,
                is_patient=self._scheduler.has_backlog,
            )
        self._ship_pairs()

    @property
    def _checkpoint_interval_seconds(self) -> float:
        if self._scheduler.has_backlog:
            return _BACKLOG_CHECKPOINT_INTERVAL_SECONDS
        return _CHECKPOINT_INTERVAL_SECONDS

    def _checkpoint_if_needed(self) -> None:
        """Takes a checkpoint if a client is waiting for one, or if that frees much memory."""
        staged = self._root.staged
        if (
            self._unacknowledged
            or len(staged) >= _MAX_STAGED_WRITES
            or (self._scheduler.has_backlog and staged.are_caches_full)
        ):
            self._checkpoint()

    def _checkpoint(self) -> None:
        """Makes every change durable in one atomic write, and only then lets others act on it."""
        saved, self._unsaved = self._unsaved, set()
        for task in saved:
            task.save()
        self._root.put("saved_at", wall_clock())
        self._root.put("wall_clock", WALL.state())
        self._root.commit()
        self._checkpointed_at = time.monotonic()

        for task in saved:
            task.committed()
        self._with_unsent_pairs.update(task for task in saved if task.outputs.has_pairs_to_ship)
        while self._unacknowledged:
            request, fates = self._unacknowledged.pop()
            request.durable.set_result(fates)
        if self._source is not None:
            with_topics = [task for task in saved if task.name in self._with_topics]
            self._source.committed({task.name: task.source_position for task in with_topics})
        self.watchdog.beat()

    def _snapshot_in_steps(self, name: str) -> MonitorSnapshot:
        """Takes a snapshot, and serves the other monitors meanwhile if that takes long.

        This monitor's own input waits until the end, so that its snapshot is of one instant.
        """
        held_back: list[SourceBatch] = []
        pause_at = time.monotonic() + _SNAPSHOT_STEP_SECONDS

        def serve_other_monitors() -> None:
            nonlocal pause_at
            if time.monotonic() < pause_at:
                return
            self.watchdog.beat()
            has_room = sum(len(batch.events) for batch in held_back) < _MAX_EVENTS_PER_BATCH
            batches = self._source.poll(0) if self._source and has_room else []
            held_back.extend(batch for batch in batches if batch.monitor == name)
            self._apply_input([batch for batch in batches if batch.monitor != name], skipping=name)
            self._checkpoint_if_needed()
            pause_at = time.monotonic() + _SNAPSHOT_STEP_SECONDS

        snapshot = self._advance_to_present(name).snapshot(serve_other_monitors)
        if held_back:
            self._apply_input(held_back)
        return snapshot

    def _publish(self, snapshots: Iterable[MonitorSnapshot]) -> None:
        """Takes a checkpoint, and then shows these snapshots beside the others' latest."""
        self._snapshots.update((snapshot.name, snapshot) for snapshot in snapshots)
        self._checkpoint()
        self._residents.evict_others()
        # A waiting `evald backup` gets the checkpoint that was just taken.
        self._root.store.answer_backups()
        problems = [f"{task.name}: {task.problem}" for task in self._tasks.values() if task.problem]
        problems += [f"{name}: {_SEEDING}" for name in self._seed_queues]
        samples = process_samples(self._root.store, self.is_config_refused)
        self.latest = Snapshot(list(self._snapshots.values()), samples, problems)
        self._published_at = time.monotonic()

    def _refresh_and_checkpoint(self, names: Iterable[str]) -> None:
        """Finishes all the deferred work of these monitors, and makes it durable."""
        for name in self._tasks.keys() & names:
            self._advance_to_present(name).pipeline.aggregator.refresh()
        self._checkpoint()

    def _state_for_query(self, name: str) -> tuple[Aggregator, MonitorSnapshot]:
        """Returns what a query reads, or raises StoppedError if the monitor is not running."""
        if name in self._seed_queues:
            raise StoppedError(_SEEDING)
        if name not in self._tasks:
            raise StoppedError(RELOADED)
        return self._tasks[name].pipeline.aggregator, self._snapshots[name]

    def _ship_pairs(self) -> None:
        """Lets each outbox send. One that has changed needs a save and a new snapshot."""
        for task in self._with_unsent_pairs:
            if task.ship_pairs():
                self._unsaved.add(task)
                self._scheduler.note_activity(task.name, task.is_behind)
        self._with_unsent_pairs = {
            task for task in self._with_unsent_pairs if task.outputs.has_pairs_to_ship
        }


def _requests_in_next_batch(requests: Iterable[Submission]) -> int:
    """Returns how many of the first requests fit in one batch. A large one is a batch by itself."""
    count = events = 0
    for request in requests:
        events += len(request.events)
        if count and events > _MAX_EVENTS_PER_BATCH:
            break
        count += 1
    return count
