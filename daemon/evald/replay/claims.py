"""Shares the reading of some inputs among processes. Whoever first reaches a group takes it."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

_ALL = sys.maxsize


class Claims:
    """Inputs go by their places. To be shared, it is made before the processes are forked."""

    def __init__(self, inputs: int, is_shared: bool) -> None:
        self._lock: AbstractContextManager[Any] = nullcontext()
        self._taken: Any = [0] * inputs
        self._bytes: Any = [0.0] * inputs
        if is_shared:
            import multiprocessing  # small replays never load it

            context = multiprocessing.get_context("fork")
            self._lock = context.Lock()
            self._taken, self._bytes = context.RawArray("q", inputs), context.RawArray("d", inputs)

    def take(self, place: int, group: int) -> bool:
        """Whether the caller is the first."""
        with self._lock:
            if is_first := bool(self._taken[place] == group):
                self._taken[place] += 1
        return is_first

    def end(self, place: int) -> None:
        with self._lock:
            self._taken[place] = _ALL

    def has_ended(self, place: int) -> bool:
        return bool(self._taken[place] == _ALL)

    def note_progress(self, place: int, bytes_read: float) -> None:
        self._bytes[place] = max(self._bytes[place], bytes_read)

    @property
    def bytes_read(self) -> float:
        return float(sum(self._bytes))
