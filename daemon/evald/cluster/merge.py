"""Several lanes as one, in order of time.

The clock is the least of the lanes', and a silent lane is never timed out: if a task has no owner,
all that follow it stand still. Only rows from before the least clock are released, so that all the
rows of one instant come together and are put in turn.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from evald.cluster.parcel import Parcel
from evald.config.monitor import Monitor
from evald.state.keyspace import Keyspace
from evald.task_logs import Cursor, Log, LogReader, Tail
from evald.times import NO_TIME


@dataclass
class _Inlet:
    tail: Tail
    clock: int
    watermark: int
    held: deque[tuple[Cursor, Parcel]] = field(default_factory=deque)

    @property
    def cursor(self) -> Cursor:
        """A parcel that is released in part is read again after a crash."""
        return self.held[0][0] if self.held else self.tail.cursor


class Merge:
    def __init__(
        self, logs: Sequence[Log], reader: LogReader, monitor: Monitor, keyspace: Keyspace
    ) -> None:
        self._reader, self._monitor, self._keyspace = reader, monitor, keyspace
        fresh = [NO_TIME, NO_TIME, [Cursor()] * len(logs)]
        self._before: int  # all rows from before this have been released
        self._before, self._watermark, cursors = keyspace.get("merge", fresh)
        self._saved = dict(zip(logs, (Cursor(*each) for each in cursors), strict=True))
        self._lanes = {
            log: _Inlet(reader.open(log, cursor), self._before, self._watermark)
            for log, cursor in self._saved.items()
        }

    @property
    def is_behind(self) -> bool:
        return any(not lane.tail.is_whole for lane in self._wanted())

    def take(self) -> Parcel:
        """All that can be released now. Its clock is the last instant that it covers."""
        wanted = self._wanted()
        self._reader.fetch([lane.tail for lane in wanted])
        for lane in wanted:
            for record in lane.tail.take():
                parcel = Parcel.unpack(record.value or b"", self._monitor)
                lane.held.append((record.start, parcel.split(self._before)[1]))
                lane.clock = max(lane.clock, parcel.clock)
                lane.watermark = max(lane.watermark, parcel.watermark)
        lanes = self._lanes.values()
        self._before = min(lane.clock for lane in lanes)
        self._watermark = min(lane.watermark for lane in lanes)
        clock = max(self._before - 1, NO_TIME)
        released = [parcel for lane in lanes for parcel in self._release(lane)]
        return Parcel.merged(released, clock, min(self._watermark, clock))

    def save(self) -> None:
        self._saved = {log: lane.cursor for log, lane in self._lanes.items()}
        self._keyspace.update("merge", [self._before, self._watermark, [*self._saved.values()]])

    def committed(self) -> None:
        for log, cursor in self._saved.items():
            self._reader.trim(log, cursor.offset)

    def _wanted(self) -> list[_Inlet]:
        """One that is ahead stays on the broker."""
        lanes = self._lanes.values()
        return [lane for lane in lanes if lane.clock <= self._before or len(lane.held) <= 1]

    def _release(self, lane: _Inlet) -> list[Parcel]:
        released: list[Parcel] = []
        while lane.held:
            cursor, parcel = lane.held[0]
            earlier, later = parcel.split(self._before)
            if len(later) or parcel.clock > self._before:
                lane.held[0] = cursor, later
                return [*released, earlier]
            released.append(lane.held.popleft()[1])
        return released
