"""Driving one monitor's pipeline through events that are all known."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from evald.config.monitor import Monitor
from evald.config.windows import ALL, Window
from evald.decode.columns import Events
from evald.pipeline import Pipeline
from evald.replay.diagnosis import refuse_reused_ids
from evald.replay.timeline import Timeline
from evald.snapshot import MonitorSnapshot
from evald.state.keyspace import Keyspace
from evald.state.store import MemoryStore, Store
from evald.times import SECOND

PERIOD = "(period)"
EVENTS_IN_MEMORY = 5_000_000
_EVENTS_PER_COMMIT = 200_000


class Evaluation:
    """It runs once. `advance` is told how many more events have been applied."""

    def __init__(
        self,
        name: str,
        monitor: Monitor,
        events: Events,
        advance: Callable[[float], None] = lambda count: None,
    ) -> None:
        self.name = name
        has_all = any(window.name == ALL for window in monitor.windows)
        self.monitor = monitor if has_all else _with_window(monitor, Window(name=ALL))
        self.events = events
        self.timeline = Timeline(events)
        self._advance = advance
        self._final: MonitorSnapshot | None = None

    def snapshots(self, steps: Iterable[int]) -> Iterator[MonitorSnapshot]:
        """One at each step, and one at the latest event."""
        return (snapshot for snapshot, _ in self._run(steps, self.monitor))

    def periods(self, length: int) -> Iterator[MonitorSnapshot]:
        """One for each period of this length, in which the window PERIOD covers just that."""
        window = Window.model_validate({"name": PERIOD, "length": f"{length // SECOND}s"})
        last_instants = self.timeline.steps(length, offset=-1)
        for snapshot, pipeline in self._run(last_instants, _with_window(self.monitor, window)):
            if snapshot.clock < self.timeline.last:
                yield snapshot
                continue
            # The events end within this period, so the window still reaches into the one before.
            # Only the windows move on: the join would judge predictions whose labels may yet come.
            pipeline.look_ahead(snapshot.clock + (-1 - snapshot.clock) % length)
            yield pipeline.snapshot()

    def finish(self) -> MonitorSnapshot:
        """The last snapshot, for which it runs now if it has not yet."""
        return self._final or list(self.snapshots(()))[-1]

    def _run(
        self, steps: Iterable[int], monitor: Monitor
    ) -> Iterator[tuple[MonitorSnapshot, Pipeline]]:
        with ExitStack() as stack:
            on_disk = len(self.events) > EVENTS_IN_MEMORY
            keyspace = Keyspace(_temporary_store(stack) if on_disk else MemoryStore())
            pipeline = Pipeline(self.name, monitor, keyspace)
            uncommitted = 0
            for step in [*steps, self.timeline.last]:
                pipeline.look_ahead(step)
                for events, clock in self.timeline.until(step):
                    pipeline.apply(events, clock)
                    self._advance(len(events))
                    uncommitted += len(events)
                    if on_disk and uncommitted >= _EVENTS_PER_COMMIT:
                        pipeline.save()
                        keyspace.commit()
                        uncommitted = 0
                self._final = pipeline.snapshot()
                refuse_reused_ids(self._final, is_last=step == self.timeline.last)
                yield self._final, pipeline


def _with_window(monitor: Monitor, window: Window) -> Monitor:
    return monitor.model_copy(update={"windows": [*monitor.windows, window]})


def _temporary_store(stack: ExitStack) -> Store:
    from evald.state.rocks import RocksStore  # most replays never load RocksDB

    folder = stack.enter_context(TemporaryDirectory(prefix="evald-replay-"))
    return stack.enter_context(RocksStore(Path(folder)))
