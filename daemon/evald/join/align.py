"""Puts the records of many lanes, such as partitions, into one order of arrival.

- A record arrives at its timestamp, capped at the wall clock, and never before the record ahead of
  it in its lane, nor before the clock.
- Records are released in order of (arrival, rank of the lane, name of the lane, position), however
  they were offered and whatever `most` is. Lanes of predictions rank first and lanes of outcomes
  last, so predictions win ties. A lane that carries both ranks between them.
- A record is released only when no lane can still yield an earlier one. A lane that nothing is
  heard from therefore holds back all the others.
- Every record released arrived at or before the clock, every other at or after it, and the clock
  never goes back. Records that share one arrival may span many releases.
- A lane that is offered records only while it `wants` them holds at most two offers.
- An aligner made anew from the clock and each lane's first unreleased record goes on alike.

>>> aligner = Aligner(clock=0)
>>> aligner.add("scores", {"predictions"})
>>> aligner.add("labels", {"outcomes"})
>>> aligner.offer("scores", Records("scores", [0, 1], [b"a", b"b"], [10, 30]), now=99)
>>> aligner.release(most=100), aligner.clock
({}, 0)
>>> aligner.caught_up("labels", as_of=20)
>>> aligner.release(most=100)["scores"].values, aligner.clock
([b'a'], 20)
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evald.config.monitor import Stream
from evald.records import Records


@dataclass
class _Lane:
    rank: int
    horizon: int  # no record that is still to be offered arrives before this
    held: Records
    last_offer: int = 0  # how many records it had

    @property
    def arrivals(self) -> Sequence[int]:
        return self.held.arrivals or []


class Aligner:
    def __init__(self, clock: int) -> None:
        self.clock = clock
        self._lanes: dict[str, _Lane] = {}  # in the order that settles ties

    def add(self, lane: str, streams: Collection[Stream]) -> None:
        """The lane starts at the clock. One that had this name is dropped, with all it held."""
        rank = ("outcomes" in streams) - ("predictions" in streams)
        self._lanes[lane] = _Lane(rank, self.clock, Records(lane, [], []))
        self._lanes = dict(sorted(self._lanes.items(), key=lambda item: (item[1].rank, item[0])))

    def remove(self, lane: str) -> None:
        del self._lanes[lane]

    def wants(self, lane: str) -> bool:
        """False while the lane is ahead of the others, and should be paused."""
        return len(self.held(lane)) <= self._lanes[lane].last_offer

    def held(self, lane: str) -> Records:
        """What was offered and is not yet released."""
        return self._lanes[lane].held

    def offer(self, lane: str, records: Records, now: int) -> None:
        """The lane's next records, with their timestamps as `arrivals`."""
        if not len(records):
            return
        state = self._lanes[lane]
        floor = state.arrivals[-1] if state.arrivals else self.clock
        capped = np.minimum(np.asarray(records.arrivals, np.int64), now)
        arrivals = np.maximum.accumulate(np.maximum(capped, floor)).tolist()
        state.held = _join(state.held, replace(records, arrivals=arrivals))
        state.horizon = arrivals[-1]
        state.last_offer = len(records)

    def caught_up(self, lane: str, as_of: int) -> None:
        """All that the lane had at this time on the wall clock has been offered."""
        state = self._lanes[lane]
        state.horizon = max(state.horizon, as_of)

    def release(self, most: int, until: int | None = None) -> dict[str, Records]:
        """The next records, by lane in the order that settles ties. It moves the clock."""
        lanes = list(self._lanes.values())
        if not lanes:
            return {}
        horizons = [lane.horizon for lane in lanes]
        if until is not None:
            horizons.append(max(until, self.clock))
        self.clock = min(horizons)
        slowest = horizons.index(self.clock)
        counts = [
            (bisect_right if place <= slowest else bisect_left)(lane.arrivals, self.clock)
            for place, lane in enumerate(lanes)
        ]
        if sum(counts) > most:
            self.clock, counts = _earliest(most, lanes, counts)

        released = {}
        for (name, lane), count in zip(self._lanes.items(), counts, strict=True):
            if count:
                released[name] = _cut(lane.held, slice(count))
                lane.held = _cut(lane.held, slice(count, None))
        return released


def _earliest(most: int, lanes: list[_Lane], counts: list[int]) -> tuple[int, list[int]]:
    """The arrival of the record in place `most`, and each lane's share of the records up to it."""
    ready = [np.array(lane.arrivals[:n], np.int64) for lane, n in zip(lanes, counts, strict=True)]
    arrivals = np.concatenate(ready)
    chosen = np.argsort(arrivals, kind="stable")[:most]
    owners = np.repeat(np.arange(len(lanes)), counts)[chosen]
    return int(arrivals[chosen[-1]]), np.bincount(owners, minlength=len(lanes)).tolist()


def _columns(records: Records) -> dict[str, Any]:
    return {
        k: column for k, column in vars(records).items() if k != "origin" and column is not None
    }


def _cut(records: Records, part: slice) -> Records:
    return replace(records, **{name: column[part] for name, column in _columns(records).items()})


def _join(first: Records, second: Records) -> Records:
    if not len(first):
        return second
    joined: dict[str, Any] = {
        name: [*getattr(first, name), *column] for name, column in _columns(second).items()
    }
    return replace(second, **joined)
