"""Schedules queries on the one thread that owns the monitors' state.

A question is a generator, and each piece that it yields ends one step. The loop runs steps for a
short turn, and all queries together get at most half of its time. The state changes between turns,
and on a node it is even replaced, so a question must ask for it again at each step.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeVar

from evald.aggregator import Aggregator
from evald.config.monitor import Monitor
from evald.model.snapshot import MonitorSnapshot
from evald.pacing import TimeBudget
from evald.service.ingest import RELOADED, StoppedError

Piece = TypeVar("Piece")
State = tuple[Aggregator, MonitorSnapshot]
StateReader = Callable[[], State]  # What it returns is valid until the question next yields.
Question = Callable[[StateReader], Iterable[Piece]]

MAX_WAITING = 32
TURN_SECONDS = 0.2
_MAX_TURN_FACTOR = 5
_MAX_TIME_SHARE = 0.5
_BURST_SECONDS = 0.1
_FOLLOW_UP_SECONDS = 0.1  # During a backlog, a turn waits this long for the page's next query.
_PATIENT_TURN_SECONDS = 2.5  # Such a turn starts no further query after this long.


class BusyError(Exception):
    """A limit on readers has been reached. The same request will succeed later."""


@dataclass(eq=False)
class _Query:
    monitor: str
    question: Question[Any]
    answer: Future[list[Any]] = field(default_factory=Future)
    seconds_used: float = 0
    _pieces: list[Any] = field(default_factory=list)
    _steps: Iterator[Any] | None = None
    _settings: Monitor | None = None
    _state: State | None = None

    def step(self, state: State) -> None:
        """Takes one more piece, or completes the answer."""
        # Half an answer under one config and half under another would be wrong.
        self._settings = self._settings or state[0].monitor
        if state[0].monitor is not self._settings:
            raise StoppedError(RELOADED)
        self._state, started = state, time.monotonic()
        try:
            self._steps = self._steps or iter(self.question(self._current_state))
            self._pieces.append(next(self._steps))
        except StopIteration:
            with suppress(InvalidStateError):  # It was canceled during this step.
                self.answer.set_result(self._pieces)
        finally:
            self._state = None
            self.seconds_used += time.monotonic() - started

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.answer.set_exception(error)

    def _current_state(self) -> State:
        assert self._state is not None
        return self._state


class Queries:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._waiting: list[_Query] = []  # Oldest first.
        self._closed_because: str | None = None
        self._lock = threading.Condition()  # It is notified when a query arrives.
        self._budget = TimeBudget(_MAX_TIME_SHARE, _BURST_SECONDS)
        self._is_turn_of_oldest = False

    def __len__(self) -> int:
        return len(self._waiting)

    def ask(self, monitor: str, question: Question[Piece]) -> Future[list[Piece]]:
        """Queues a question. Canceling the future stops the work and frees its place at once.

        The future fails with what the question raises, or with BusyError or StoppedError.
        """
        query = _Query(monitor, question)
        with self._lock:
            if self._closed_because is not None:
                query.fail(StoppedError(self._closed_because))
            elif len(self._waiting) >= MAX_WAITING:
                query.fail(BusyError(f"{MAX_WAITING} queries are waiting already"))
            else:
                self._waiting.append(query)
                self._lock.notify()
        if not query.answer.done():
            query.answer.add_done_callback(self._forget)
            self._wake()
        return query.answer

    @property
    def are_due(self) -> bool:
        return bool(self._waiting) and self._budget.is_due

    def take_turn(
        self,
        state: Callable[[str], State],
        prepare: Callable[[set[str]], None] = lambda _: None,
        is_patient: bool = False,
    ) -> None:
        """Runs at least one step. `prepare` first brings the named monitors up to date.

        A view of the page makes several requests, one after another. In a backlog, each would wait
        a second for more input to be applied and saved. So a patient turn awaits the next request.
        """
        started = time.monotonic()
        self._run_steps(state, prepare)
        while is_patient and time.monotonic() < started + _PATIENT_TURN_SECONDS:
            with self._lock:
                if not self._lock.wait_for(self._has_unanswered, _FOLLOW_UP_SECONDS):
                    break
            self._run_steps(state, prepare)
        self._budget.charge(started, time.monotonic() - started)

    def _has_unanswered(self) -> bool:
        return any(not query.answer.done() for query in self._waiting)

    def _run_steps(
        self, state: Callable[[str], State], prepare: Callable[[set[str]], None]
    ) -> None:
        started, queries = time.monotonic(), self._pending()
        prepare({query.monitor for query in queries})
        deadline = None
        while queries := [query for query in queries if not query.answer.done()]:
            query = self._choose(queries)
            try:
                current = state(query.monitor)
                deadline = deadline or _turn_deadline(started)
                query.step(current)
            except Exception as error:  # It goes to the client, and must not stop the monitors.
                query.fail(error)
            if deadline and time.monotonic() >= deadline:
                break

    def turn_away(self, monitor: str, reason: str) -> None:
        """Fails the waiting queries of a monitor that a reload has edited or removed."""
        for query in self._pending():
            if query.monitor == monitor:
                query.fail(StoppedError(reason))

    def close(self, reason: str) -> None:
        with self._lock:
            self._closed_because = reason
        for query in self._pending():
            query.fail(StoppedError(reason))

    def _choose(self, queries: list[_Query]) -> _Query:
        """Alternates between the oldest query and the one that has had the least time.

        So long queries finish one after another, and a short one does not wait for them.
        """
        self._is_turn_of_oldest = not self._is_turn_of_oldest
        if self._is_turn_of_oldest:
            return queries[0]
        return min(queries, key=attrgetter("seconds_used"))

    def _pending(self) -> list[_Query]:
        with self._lock:
            return list(self._waiting)

    def _forget(self, answer: Future[Any]) -> None:
        with self._lock:
            self._waiting = [query for query in self._waiting if query.answer is not answer]


def _turn_deadline(started: float) -> float:
    """Returns when a turn must end, given that its state has just become ready.

    A node loads the state again after every checkpoint, which can take a second. The turn is then
    made about as long as the loading, or long queries would get almost none of the time.
    """
    now = time.monotonic()
    loading_seconds = now - started
    return now + min(max(loading_seconds, TURN_SECONDS), _MAX_TURN_FACTOR * TURN_SECONDS)
