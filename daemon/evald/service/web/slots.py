"""Places for requests in flight. One monitor may borrow them all, but cannot starve another."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from evald import limits


class NoSlotError(Exception):
    pass


class Slots:
    def __init__(self, monitors: int) -> None:
        even_share = limits.REQUESTS_IN_FLIGHT // max(monitors, 1)
        self._share = max(even_share, limits.LEAST_REQUESTS_OF_A_MONITOR)
        self._taken = Counter[str]()

    @contextmanager
    def taken_by(self, monitor: str) -> Iterator[None]:
        own = self._taken[monitor]
        if own >= self._share and self._taken.total() >= limits.REQUESTS_IN_FLIGHT:
            raise NoSlotError(f"{own} requests for this monitor are in flight already")
        self._taken[monitor] += 1
        try:
            yield
        finally:
            self._taken[monitor] -= 1
