"""This module runs a generator on another core, in a child process or else in a thread.

The child is forked, so it starts at once and already has the plan and the open files. It never
outlives its parent, and an `EvaldError` in the child is raised again in the parent.
"""

import fcntl
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO, Any, TypeVar

from evald.errors import EvaldError
from evald.process import available_cores

T = TypeVar("T")

# A large pipe lets the child work ahead. This is the most that Linux allows by default.
_PIPE_BYTES = 1 << 20
_ITEMS_AHEAD = 9  # A thread may be this many items ahead, which is three batches of a join.
_ITEM, _FAILURE, _END = range(3)

_is_child = False  # A child does not fork again.
_may_fork = ContextVar("may_fork", default=True)


@contextmanager
def without_forking() -> Iterator[None]:
    """Keeps this thread's work in its own process, for a program that has threads of its own.

    A child inherits the locks that other threads hold, and would wait for them forever.
    """
    token = _may_fork.set(False)
    try:
        yield
    finally:
        _may_fork.reset(token)


def usable_cores() -> int:
    """Returns the number of cores that forked work may use, which is 1 if it must not fork."""
    # On systems other than Linux, the system's own libraries do not survive a fork.
    if sys.platform != "linux" or _is_child or not _may_fork.get():
        return 1
    return available_cores()


@contextmanager
def forked(work: Iterator[T]) -> Iterator[Iterator[T]]:
    """Runs a generator in a child process, which ends with the block or with its parent."""
    import multiprocessing  # Small replays never load it.

    readable, writable = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(writable, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with os.fdopen(readable, "rb") as incoming:
        with os.fdopen(writable, "wb") as outgoing:
            child = multiprocessing.get_context("fork").Process(
                target=_send, args=(work, outgoing), daemon=True
            )
            child.start()
        try:
            yield _received(incoming)
        finally:
            child.kill()
            child.join()


@contextmanager
def threaded(work: Iterator[T]) -> Iterator[Iterator[T]]:
    """Runs a generator in a thread, which ends with the block. No item may be None.

    This gains less than a process, since the threads overlap only where NumPy releases the GIL.
    """
    thread = ThreadPoolExecutor(1)
    upcoming = deque(thread.submit(next, work, None) for _ in range(_ITEMS_AHEAD))

    def items() -> Iterator[T]:
        while (item := upcoming.popleft().result()) is not None:
            upcoming.append(thread.submit(next, work, None))
            yield item

    try:
        yield items()
    finally:
        thread.shutdown(cancel_futures=True)


def _send(work: Iterator[Any], pipe: IO[bytes]) -> None:
    """Runs in the child, and pickles each item into the pipe."""
    global _is_child
    _is_child = True

    def send(kind: int, value: object) -> None:
        pickle.dump((kind, value), pipe, pickle.HIGHEST_PROTOCOL)
        pipe.flush()

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        for item in work:
            send(_ITEM, item)
        send(_END, None)
    except EvaldError as error:
        send(_FAILURE, str(error))


def _received(pipe: IO[bytes]) -> Iterator[Any]:
    """Runs in the parent, and yields the child's items until its end or its error."""
    while True:
        try:
            kind, value = pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            raise EvaldError("a worker process has died, perhaps for lack of memory") from None
        if kind == _FAILURE:
            raise EvaldError(value)
        if kind == _END:
            return
        yield value


def _exit_with_parent() -> None:
    """Runs in a thread of the child, and ends the child even if the parent was killed."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)
