"""Where buckets end: on a whole minute, at a time that depends on the stream alone."""

from dataclasses import dataclass

import numpy as np

from evald.config.monitor import Monitor
from evald.times import MINUTE, NO_TIME
from evald.views.facts import Ints

_LEAST_LABELS = 4  # far fewer than start a spike; a sparse stream then makes few buckets


@dataclass(frozen=True)
class Batches:
    """How labels come, by the `every` of their sources."""

    every: int  # 0 for a steady stream
    only: bool  # whether nothing comes in between, so that a lull marks the end of a batch

    @classmethod
    def of(cls, monitor: Monitor) -> "Batches":
        periods = [source.every or 0 for source in monitor.outcomes or [monitor.predictions]]
        return cls(max(periods), all(periods))


@dataclass(frozen=True)
class Pace:
    """What a kind of exposure asks of its buckets."""

    period: int = 0  # the shortest bucket
    patient: bool = False  # whether a bucket must wait for the backlog that may follow a silence


@dataclass
class Bucket:
    """The timing of the open bucket."""

    start: int = NO_TIME
    labels: int = 0
    filled_at: int = NO_TIME  # when it came to hold enough labels
    latest: int = NO_TIME

    def add(self, times: Ints) -> None:
        if len(times):
            self.filled_at = self._filled_at(times)
            self.labels += len(times)
            self.latest = int(times[-1])

    def end(self, times: Ints, batches: Batches, pace: Pace, since: int) -> int:
        """When it ends, if labels come at these times and no others.

        A bucket that does not fill ends all the same, though ever later as `since` recedes, so that
        silence is heard and a century of it takes a few dozen buckets.
        """
        period = max(pace.period, batches.every)
        timeout = _next_minute(self.start + max(period + batches.every, (self.start - since) // 4))
        filled_at = self._filled_at(times)
        if filled_at == NO_TIME or filled_at >= timeout:
            return timeout
        if not batches.only:
            grace = (filled_at - self.start) // 4 if pace.patient else 0
            return _next_minute(max(filled_at + grace, self.start + period - 1))

        longest = _next_minute(filled_at + batches.every)
        batch = times[times.searchsorted(filled_at) : times.searchsorted(longest)]
        labels = np.append(max(self.latest, filled_at), batch)
        ends = (labels + batches.every // (4 if pace.patient else 48)) // MINUTE * MINUTE + MINUTE
        return min(int(ends[np.argmax(np.append(batch >= ends[:-1], True))]), longest)

    def _filled_at(self, times: Ints) -> int:
        lacking = _LEAST_LABELS - self.labels
        return int(times[lacking - 1]) if 0 < lacking <= len(times) else self.filled_at


def _next_minute(time: int) -> int:
    return time // MINUTE * MINUTE + MINUTE
