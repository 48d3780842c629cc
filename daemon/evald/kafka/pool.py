"""Connections that threads share, so that there are only as many as are in use at once."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from evald.config.kafka import Kafka
from evald.kafka.cluster import Cluster

_OPEN_EVERY_SECONDS = 0.02  # so that hundreds of monitors that start together do not each log in
_UNUSED_SECONDS = 60


class ClusterPool:
    """It has no greatest size, so a borrower that waits on a dead broker holds up no other."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._free: deque[tuple[Cluster, float]] = deque()  # each with the time of its return
        self._returned = threading.Condition()
        self._turnstile = threading.Lock()
        self._may_open_at = 0.0

    @contextmanager
    def borrowed(self) -> Iterator[Cluster]:
        cluster = self._take()
        try:
            yield cluster
        finally:
            with self._returned:
                self._free.append((cluster, time.monotonic()))
                self._returned.notify()

    def close_unused(self, for_seconds: float = _UNUSED_SECONDS) -> None:
        with self._returned:
            while self._free and self._free[0][1] <= time.monotonic() - for_seconds:
                self._free.popleft()[0].close()

    def _take(self) -> Cluster:
        with self._turnstile, self._returned:
            if self._returned.wait_for(lambda: self._free, self._may_open_at - time.monotonic()):
                return self._free.pop()[0]
            self._may_open_at = time.monotonic() + _OPEN_EVERY_SECONDS
            return Cluster(self._kafka)
