"""Driving one monitor's pipeline through events that are all known."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from evald.config.monitor import Monitor
from evald.config.windows import ALL, Window
from evald.decode.columns import Events
from evald.gauges.calendar import Calendar
from evald.gauges.period_query import PeriodQuery
from evald.gauges.periods import Period, periods
from evald.pipeline import Pipeline
from evald.replay.diagnosis import refuse_reused_ids
from evald.replay.timeline import MOST_STEPS, Timeline
from evald.snapshot import MonitorSnapshot
from evald.state.keyspace import Keyspace
from evald.state.store import MemoryStore
from evald.summaries.history.series import Tier
from evald.times import DAY, NO_TIME

EVENTS_IN_MEMORY = 5_000_000
_EVENTS_PER_COMMIT = 200_000
_STEPS_OF_A_SKETCH = 2048


class Replay:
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
        self.is_on_disk = len(events) > EVENTS_IN_MEMORY
        self._final: MonitorSnapshot | None = None

    def snapshots(self, steps: Iterable[int]) -> Iterator[MonitorSnapshot]:
        """One at each step, and one at the latest event."""
        with self._pipeline(()) as pipeline:
            yield from self._run(pipeline, steps)

    @contextmanager
    def history(self, calendar: Calendar) -> Iterator[Callable[[PeriodQuery], list[Period]]]:
        """Runs to the end, and gives a way to read these periods."""
        with self.finished(calendar) as (_, read):
            yield read

    @contextmanager
    def finished(
        self, calendar: Calendar
    ) -> Iterator[tuple[Pipeline, Callable[[PeriodQuery], list[Period]]]]:
        """As `history`, with the pipeline too."""
        # The widest bucket that no edge cuts through.
        is_timed = self.timeline.last != NO_TIME
        width = int(np.gcd.reduce(self.timeline.edges(calendar))) if is_timed else DAY
        with self._pipeline((Tier(width, None, _STEPS_OF_A_SKETCH),)) as pipeline:
            [final] = self._run(pipeline, ())

            def read(query: PeriodQuery) -> list[Period]:
                query = replace(query, every=calendar.every, most_periods=MOST_STEPS + 1)
                return list(periods(pipeline.summaries, self.monitor, query, final.samples))

            yield pipeline, read

    def finish(self) -> MonitorSnapshot:
        """The last snapshot, for which it runs now if it has not yet."""
        return self._final or list(self.snapshots(()))[-1]

    @contextmanager
    def _pipeline(self, period_tiers: tuple[Tier, ...]) -> Iterator[Pipeline]:
        with scratch_keyspace(self.is_on_disk) as root:
            yield Pipeline(self.name, self.monitor, root, period_tiers)

    def _run(self, pipeline: Pipeline, steps: Iterable[int]) -> Iterator[MonitorSnapshot]:
        uncommitted = 0
        for step in [*steps, self.timeline.last]:
            pipeline.look_ahead(step)
            for events, clock in self.timeline.until(step):
                pipeline.apply(events, clock)
                self._advance(len(events))
                uncommitted += len(events)
                if self.is_on_disk and uncommitted >= _EVENTS_PER_COMMIT:
                    pipeline.save()
                    pipeline.keyspace.commit()
                    uncommitted = 0
            self._final = pipeline.snapshot()
            refuse_reused_ids(self._final, is_last=step == self.timeline.last)
            yield self._final


def _with_window(monitor: Monitor, window: Window) -> Monitor:
    return monitor.model_copy(update={"windows": [*monitor.windows, window]})


@contextmanager
def scratch_keyspace(is_on_disk: bool) -> Iterator[Keyspace]:
    if not is_on_disk:
        yield Keyspace(MemoryStore())
        return
    from evald.state.rocks import RocksStore  # most replays never load RocksDB

    with TemporaryDirectory(prefix="evald-replay-") as folder, RocksStore(Path(folder)) as store:
        yield Keyspace(store)
