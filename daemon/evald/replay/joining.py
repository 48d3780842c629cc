"""This module runs a replay's events through the join, and yields the changes.

A large replay is joined in another process or thread, which works ahead of the aggregator.
If its ids would not fit in memory, the join keeps them in a temporary store on disk.

The *join* matches predictions with outcomes by id. Each event *waits* for its partner until a
deadline. The *watermark* is the time up to which input has been read.

A *spool* holds a replay's events in a temporary file, and reads them back in order of time. A
*step* is a time at which the caller takes a snapshot.
"""

import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from evald.config.monitor import Monitor
from evald.join.join import Join
from evald.model.changes import Changes
from evald.process import available_cores
from evald.replay.forking import forked, threaded, usable_cores
from evald.replay.scratch import scratch_folder, scratch_keyspace
from evald.replay.sort import OUTCOMES, PREDICTIONS, Spool, Timeline

EVENTS_ON_ONE_CORE = 200_000  # For fewer events, a second process costs more than it saves.
# Events of up to this size are joined in memory. The join needs about as much again for their ids.
BYTES_JOINED_IN_MEMORY = 160 << 20
_ID_CACHE_BYTES = 64 << 20  # This is less than the daemon's, as the other process needs room too.
# Even if their ids fit in memory, events stage deadlines, and with `show_ids` the texts of ids.
_EVENTS_PER_COMMIT = 2_000_000
_MAX_STAGED_WRITES = 100_000


class BatchEnd(NamedTuple):
    """This marker follows the changes of one batch of events."""

    event_count: int
    ends_step: bool  # The watermark has reached the next of the requested steps.


@contextmanager
def joined(
    monitor: Monitor, events: Spool, steps: Sequence[int], bytes_in_memory: int = 0
) -> Iterator[Iterator[Changes | BatchEnd]]:
    """Joins the events up to each of the times in `steps`, in turn.

    `bytes_in_memory` raises the size of events up to which the join stays off the disk.
    """
    needs_disk = events.size_bytes > max(BYTES_JOINED_IN_MEMORY, bytes_in_memory)
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder(needs_disk))
        work = _join(monitor, events, steps, folder)
        stack.callback(work.close)
        if len(events) <= EVENTS_ON_ONE_CORE or available_cores() == 1:
            yield work
        else:
            yield stack.enter_context(forked(work) if usable_cores() > 1 else threaded(work))


def _join(
    monitor: Monitor, events: Spool, steps: Sequence[int], folder: Path | None
) -> Generator[Changes | BatchEnd, None, None]:
    """Yields each batch's changes and then its `BatchEnd`. A `folder` puts the ids on disk.

    Nothing is ever resumed from that store. It is committed only to move the ids out of memory.
    """
    timeline = Timeline(events)
    uncommitted = 0
    with scratch_keyspace(folder) as root:
        root.staged.cache_bytes = _ID_CACHE_BYTES if folder else sys.maxsize
        join = Join(
            monitor, root, expected_ids=max(events.count(PREDICTIONS), events.count(OUTCOMES))
        )
        for step in steps:
            for batch, watermark, ends_step in timeline.until(step):
                uncommitted += len(batch)
                # The second watermark ends waits. A live monitor holds it back while a label may
                # still be on its way, but a replay has all its events.
                for changes in join.apply(batch, watermark, watermark):
                    yield changes
                    if folder and (
                        root.staged.are_caches_full
                        or len(root.staged) > _MAX_STAGED_WRITES
                        or uncommitted >= _EVENTS_PER_COMMIT
                    ):
                        join.save()
                        root.commit()
                        uncommitted = 0
                yield BatchEnd(len(batch), ends_step)
