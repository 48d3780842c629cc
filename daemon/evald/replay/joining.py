"""A spool's way through the join. A large one is joined on another core, ahead of the summaries."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from evald.config.monitor import Monitor
from evald.decode.columns import Events
from evald.join.changes import Changes
from evald.join.join import Join
from evald.replay.forking import forked, usable_cores
from evald.replay.scratch import scratch_folder, scratch_keyspace
from evald.replay.spool import Spool
from evald.replay.timeline import Timeline
from evald.state.keyspace import Keyspace
from evald.state.store import MemoryStore

EVENTS_ON_ONE_CORE = 200_000
BYTES_JOINED_IN_MEMORY = 160 << 20  # of events; the join takes about as much again for their ids
_BYTES_OF_YOUNG_IDS = 64 << 20  # less than the daemon's, as a second process needs room too
_EVENTS_PER_COMMIT = 100_000


class Batch(NamedTuple):
    """It is followed by its changes, one for each of the join's strides, and then by None."""

    events: Events  # with only the columns that the ledger counts
    clock: int
    ends_a_step: bool


Joined = Iterator[Batch | Changes | None]


@contextmanager
def joined(monitor: Monitor, events: Spool, steps: Sequence[int]) -> Iterator[Joined]:
    """The last batch of each step has that step as its clock."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder(events.size_bytes > BYTES_JOINED_IN_MEMORY))
        work = _join(monitor, events, steps, folder)
        stack.callback(work.close)
        is_large = len(events) > EVENTS_ON_ONE_CORE and usable_cores() > 1
        yield stack.enter_context(forked(work)) if is_large else work


class JoinedAlready(Join):
    """Stands in a pipeline for the join, whose work has been done."""

    def __init__(self, monitor: Monitor, origins: Mapping[int, str], work: Joined) -> None:
        super().__init__(monitor, Keyspace(MemoryStore()))
        self._origins = origins
        self._work = work
        self._is_in_a_batch = False

    @property
    def origins(self) -> Mapping[int, str]:
        return self._origins

    def batches(self) -> Iterator[Batch]:
        """Those of the next step. Each is to be applied before the next is asked for."""
        for batch in self._work:
            assert isinstance(batch, Batch)
            self._is_in_a_batch = True
            yield batch
            if batch.ends_a_step:
                return

    def apply(self, events: Events, clock: int, watermark: int) -> Iterator[Changes]:
        self.clock = self.watermark = clock
        while self._is_in_a_batch and isinstance(changes := next(self._work), Changes):
            yield changes
        self._is_in_a_batch = False


def _join(
    monitor: Monitor, events: Spool, steps: Sequence[int], folder: Path | None
) -> Generator[Batch | Changes | None, None, None]:
    timeline, uncommitted = Timeline(events), 0
    with scratch_keyspace(folder) as root:
        root.staged.cache_bytes = _BYTES_OF_YOUNG_IDS
        join = Join(monitor, root.under("join"), root.under("ids") if monitor.show_ids else None)
        for step in steps:
            for batch, clock, is_last in timeline.until(step):
                yield Batch(_as_counted(batch), clock, is_last)
                uncommitted += len(batch)
                for changes in join.apply(batch, clock, clock):
                    yield changes
                    uncommitted += len(changes.waits)
                    if folder and uncommitted >= _EVENTS_PER_COMMIT:
                        join.save()
                        root.commit()
                        uncommitted = 0
                yield None


def _as_counted(events: Events) -> Events:
    made, told = (
        rows[["arrival", "label"]].astype([("arrival", "<i8"), ("label", "<i2")])
        for rows in (events.predictions, events.outcomes)
    )
    return replace(events, predictions=made, outcomes=told, names={}, origins={}, ids={})
