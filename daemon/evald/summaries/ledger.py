"""The fate of every event. What was read is always what was rejected, met a fate, or waits."""

import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from evald.decode.columns import NO_LABEL, Events
from evald.join.changes import Changes
from evald.snapshot import Rejection
from evald.state.keyspace import Keyspace
from evald.times import NO_TIME

STREAMS = ("predictions", "outcomes")
_REJECTIONS_KEPT = 20


class Reading(NamedTuple):
    """What a batch of events adds to the ledger before any of them is joined."""

    counts: Counter[tuple[str, ...]]
    last_arrival: Mapping[str, int] = {}
    rejections: Sequence[Rejection] = ()

    @classmethod
    def of(cls, events: Events, earliest: int) -> Self:
        counts, last_arrival = Counter[tuple[str, ...]]({("mistimed",): events.mistimed}), {}
        predicted = events.predictions["arrival"]
        own_labels = predicted[events.predictions["label"] != NO_LABEL]
        labelled = np.concatenate([events.outcomes["arrival"], own_labels])
        for stream, arrivals in zip(STREAMS, (predicted, labelled), strict=True):
            counts["read", stream] = len(arrivals)
            counts["skipped", stream] = events.skipped.get(stream, 0)
            if len(arrivals) and (arrival := max(earliest, int(arrivals.max()))) != NO_TIME:
                last_arrival[stream] = arrival
        for rejection in events.rejections:
            counts["read", rejection.stream] += 1
            counts["rejected", rejection.stream, rejection.reason] += 1
        return cls(counts, last_arrival, events.rejections)


class Ledger:
    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        # Keyed by what is counted, and then its labels.
        self.counts = Counter({tuple(key): count for *key, count in keyspace.get("counts", [])})
        self.last_arrival: dict[str, int] = keyspace.get("last_arrival", {})
        stored = (Rejection(*row) for row in keyspace.get("rejections", []))
        self.rejections = deque(stored, maxlen=_REJECTIONS_KEPT)

    @property
    def growth(self) -> int:
        """Goes up by one when the events read have grown by 3%: time to work a figure out again."""
        return int(32 * math.log1p(sum(self.counts["read", stream] for stream in STREAMS)))

    def note(self, reading: Reading) -> None:
        self.counts.update(reading.counts)
        for stream, arrival in reading.last_arrival.items():
            self.last_arrival[stream] = max(arrival, self.last_arrival.get(stream, arrival))
        self.rejections.extend(reading.rejections)

    def lose(self, records: int) -> None:
        self.counts["gaps",] += 1
        self.counts["lost",] += records

    def record(self, changes: Changes) -> None:
        self.counts.update(changes.counts)

    def save(self) -> None:
        self._keyspace.update("counts", [[*key, count] for key, count in self.counts.items()])
        self._keyspace.update("last_arrival", self.last_arrival)
        self._keyspace.update("rejections", list(map(storable, self.rejections)))


def storable(rejection: Rejection) -> list[object]:
    """A payload may be personal, so it is never stored. A file's name may not be valid text."""
    return [
        value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
        for value in rejection._replace(payload=None)
    ]
