"""Where questions about a monitor's state wait for the one thread that owns it.

A question is a function that gives its answer in pieces. The loop takes pieces for a short turn,
and then has as long again for events. So a long answer may span several checkpoints.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from evald.pipeline import Pipeline
from evald.service.inbox import StoppedError
from evald.snapshot import MonitorSnapshot

Piece = TypeVar("Piece")
Question = Callable[[Pipeline, MonitorSnapshot], Iterable[Piece]]

MOST_WAITING = 32
TURN_SECONDS = 0.2


class BusyError(Exception):
    pass


@dataclass
class _Query:
    monitor: str
    question: Question[Any]
    answer: Future[list[Any]] = field(default_factory=Future)
    pieces: list[Any] = field(default_factory=list)
    rest: Iterator[Any] | None = None


class Queries:
    def __init__(self, wake: Callable[[], None], turn_seconds: float | None = None) -> None:
        self._turn_seconds = turn_seconds or TURN_SECONDS
        self._wake = wake
        self._waiting = deque[_Query]()  # only the loop removes any
        self._closed: str | None = None
        self._lock = threading.Lock()
        self._next_turn = 0.0

    def __len__(self) -> int:
        return len(self._waiting)

    def ask(self, monitor: str, question: Question[Piece]) -> Future[list[Piece]]:
        """Fails with what the question raises, or with BusyError or StoppedError."""
        query = _Query(monitor, question)
        query.answer.set_running_or_notify_cancel()
        with self._lock:
            if self._closed is not None:
                query.answer.set_exception(StoppedError(self._closed))
            elif len(self._waiting) >= MOST_WAITING:
                query.answer.set_exception(BusyError(f"{MOST_WAITING} queries are waiting already"))
            else:
                self._waiting.append(query)
        self._wake()
        return query.answer

    @property
    def are_due(self) -> bool:
        return bool(self._waiting) and time.monotonic() >= self._next_turn

    def take_turn(
        self,
        state: Callable[[str], tuple[Pipeline, MonitorSnapshot]],
        prepare: Callable[[set[str]], None] = lambda _: None,
    ) -> None:
        """`prepare` makes those monitors fit to be read. An unfinished query goes to the back."""
        with self._lock:
            monitors = [query.monitor for query in self._waiting]
        prepare(set(monitors))
        started = time.monotonic()
        for _ in monitors:
            query = self._waiting.popleft()
            try:
                if query.rest is None:
                    query.rest = iter(query.question(*state(query.monitor)))
                for piece in query.rest:
                    query.pieces.append(piece)
                    if time.monotonic() >= started + self._turn_seconds:
                        self._waiting.append(query)
                        break
                else:
                    query.answer.set_result(query.pieces)
            except Exception as error:  # it is the asker's, and must not stop the monitors
                query.answer.set_exception(error)
            if time.monotonic() >= started + self._turn_seconds:
                break
        self._next_turn = 2 * time.monotonic() - started

    def turn_away(self, monitor: str, why: str) -> None:
        for _ in range(len(self._waiting)):
            if (query := self._waiting.popleft()).monitor == monitor:
                query.answer.set_exception(StoppedError(why))
            else:
                self._waiting.append(query)

    def close(self, why: str) -> None:
        with self._lock:
            self._closed = why
        while self._waiting:
            self._waiting.popleft().answer.set_exception(StoppedError(why))
