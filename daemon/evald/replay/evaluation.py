"""Driving one monitor's pipeline through events that are all known."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from evald.config.monitor import Monitor
from evald.config.windows import ALL, Window
from evald.events.columns import Events
from evald.pipeline import Pipeline
from evald.replay.timeline import Timeline
from evald.snapshot import MonitorSnapshot
from evald.state.shelf import Shelf
from evald.state.store import MemoryStore, Store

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
        self.monitor = monitor if has_all else _with_windows(monitor, Window(name=ALL))
        self.events = events
        self.timeline = Timeline(events)
        self._advance = advance
        self._final: MonitorSnapshot | None = None

    def snapshots(self, steps: Iterable[int], *more_windows: Window) -> Iterator[MonitorSnapshot]:
        """One at each step, and one at the latest event."""
        with ExitStack() as stack:
            shelf = Shelf(_store(len(self.events), stack))
            pipeline = Pipeline(self.name, _with_windows(self.monitor, *more_windows), shelf)
            uncommitted = 0
            for step in [*steps, self.timeline.last]:
                for events, clock in self.timeline.until(step):
                    pipeline.apply(events, clock)
                    self._advance(len(events))
                    uncommitted += len(events)
                    if uncommitted >= _EVENTS_PER_COMMIT:
                        pipeline.save()
                        shelf.commit()
                        uncommitted = 0
                self._final = pipeline.snapshot()
                yield self._final

    def finish(self) -> MonitorSnapshot:
        """The last snapshot, for which it runs now if it has not yet."""
        return self._final or list(self.snapshots(()))[-1]


def _with_windows(monitor: Monitor, *windows: Window) -> Monitor:
    return monitor.model_copy(update={"windows": [*monitor.windows, *windows]})


def _store(events: int, stack: ExitStack) -> Store:
    if events <= EVENTS_IN_MEMORY:
        return MemoryStore()
    from evald.state.rocks import RocksStore  # most replays never load RocksDB

    folder = stack.enter_context(TemporaryDirectory(prefix="evald-replay-"))
    return stack.enter_context(RocksStore(Path(folder)))
