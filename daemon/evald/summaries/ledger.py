"""The fate of every event. What was read is always what was rejected, met a fate, or waits."""

import math
from collections import Counter, deque

import numpy as np

from evald.decode.columns import NO_LABEL, Events
from evald.join.changes import Changes
from evald.snapshot import Rejection
from evald.state.keyspace import Keyspace
from evald.times import NO_TIME

STREAMS = ("predictions", "outcomes")
_REJECTIONS_KEPT = 20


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

    def read(self, events: Events, earliest: int) -> None:
        predicted = events.predictions["arrival"]
        own_labels = predicted[events.predictions["label"] != NO_LABEL]
        labelled = np.concatenate([events.outcomes["arrival"], own_labels])
        for stream, arrivals in zip(STREAMS, (predicted, labelled), strict=True):
            self.counts["read", stream] += len(arrivals)
            self.counts["skipped", stream] += events.skipped.get(stream, 0)
            if len(arrivals) and (arrival := max(earliest, int(arrivals.max()))) != NO_TIME:
                self.last_arrival[stream] = arrival
        self.counts["mistimed",] += events.mistimed
        for rejection in events.rejections:
            self.counts["read", rejection.stream] += 1
            self.counts["rejected", rejection.stream, rejection.reason] += 1
        self.rejections.extend(events.rejections)

    def lose(self, records: int) -> None:
        self.counts["gaps",] += 1
        self.counts["lost",] += records

    def record(self, changes: Changes) -> None:
        self.counts.update(changes.counts)

    def save(self) -> None:
        self._keyspace.update("counts", [[*key, count] for key, count in self.counts.items()])
        self._keyspace.update("last_arrival", self.last_arrival)
        # A payload may be personal, so it is never stored. A file's name may not be valid text.
        rows = [rejection._replace(payload=None) for rejection in self.rejections]
        self._keyspace.update("rejections", [list(map(_storable, row)) for row in rows])


def _storable(value: object) -> object:
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
