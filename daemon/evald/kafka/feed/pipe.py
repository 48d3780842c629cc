"""Starts the reader's processes, and carries their messages. Each is a length, then a pickle.

The daemon first sends the child what to read. After that it sends `Hurry`, or a map of the
positions that have become durable. The child sends `SourceBatch` and `Heartbeat`.

The daemon's end never waits past a timeout, even in the middle of a message, because the child may
freeze at any byte.

A position (a monitor's offsets) is *durable* once a checkpoint holds it. A *delivery* is one
`SourceBatch`. A *watermark* is the time up to which a monitor's input has been read.
"""

import gc
import io
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from evald import logs
from evald.process import tune_process

_LENGTH_BYTES = 8
_WAKEUP_BYTES = 2**16
# Records are allocated by the ten thousand and form no cycles, so garbage is seldom collected.
_ALLOCATIONS_PER_COLLECTION = 100_000


class Heartbeat(NamedTuple):
    """Tells the daemon that these monitors have had no new records, up to this watermark."""

    monitors: list[str]
    watermark: int


class Hurry(NamedTuple):
    """Tells the child that the daemon is waiting for this monitor's next delivery."""

    monitor: str


def start_child(module: str) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Runs a module in a new process, whose argument is the number of its end of a new pipe."""
    parent_end, child_end = socket.socketpair()
    with child_end:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(child_end.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[child_end.fileno()],
            start_new_session=True,  # Ctrl-C then reaches only the daemon.
        )
    return process, parent_end


def prepare_child(log_settings: dict[str, str]) -> None:
    """Sets up a child process, once it has its imports and its config."""
    # systemd sends SIGTERM to the daemon as well, which then closes the pipe.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    logs.configure(**log_settings)
    tune_process()
    gc.freeze()  # Later collections then skip the objects of imports and of the config.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def pack(message: object) -> bytes:
    # The length is filled in afterward, since prepending it would copy megabytes.
    packed = io.BytesIO()
    packed.seek(_LENGTH_BYTES)
    pickle.dump(message, packed, pickle.HIGHEST_PROTOCOL)
    length = packed.tell() - _LENGTH_BYTES
    packed.seek(0)
    packed.write(length.to_bytes(_LENGTH_BYTES))
    return packed.getvalue()


def wait_for_message(stream: BinaryIO) -> Any:
    """Blocks the child until the next message. Raises EOFError once the daemon is gone."""
    length = int.from_bytes(stream.read(_LENGTH_BYTES))
    body = stream.read(length)
    if not body or len(body) < length:
        raise EOFError
    return pickle.loads(body)


class Pipe:
    """Wraps the daemon's end of the socket, and buffers partial messages in both directions."""

    _unfilled: memoryview  # This is the part of `_received` that is still to come.
    _is_reading_length: bool

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._unsent = bytearray()
        self._expect(_LENGTH_BYTES, is_length=True)
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        # Without this lock, `wake` could write to a file descriptor that was closed and reused.
        self._close_lock = threading.RLock()

    @property
    def has_unsent(self) -> bool:
        """True if the child has fallen behind with reading, so that more would only pile up."""
        return bool(self._unsent)

    @property
    def is_closed(self) -> bool:
        return self._socket.fileno() < 0

    def send(self, message: object) -> None:
        """Sends without blocking. What does not fit is sent during later calls of `receive`."""
        self._unsent += pack(message)
        self._write_unsent()

    def receive(self, timeout_seconds: float) -> Any:
        """Returns the next message, or None if it is incomplete at the timeout or at a `wake`.

        Raises EOFError once the child is gone.
        """
        deadline = time.monotonic() + timeout_seconds
        while self._unfilled:
            try:
                count = self._socket.recv_into(self._unfilled)
            except BlockingIOError:
                self._write_unsent()
                seconds_left = deadline - time.monotonic()
                if seconds_left <= 0 or self._wait_is_interrupted(seconds_left):
                    return None
                continue
            except OSError:
                raise EOFError from None
            if not count:
                raise EOFError
            self._unfilled = self._unfilled[count:]
            if self._is_reading_length and not self._unfilled:
                self._expect(int.from_bytes(self._received), is_length=False)
        message = self._received
        self._expect(_LENGTH_BYTES, is_length=True)
        return pickle.loads(message)

    def wake(self) -> None:
        """Ends the current wait of `receive`, or else the next one. Any thread may call it."""
        # An error means that the pipe is closed, or that plenty of wakeups are pending already.
        with self._close_lock, suppress(OSError):
            self._wakeup_writer.send(b"!")

    def close(self) -> None:
        with self._close_lock:
            for sock in (self._socket, self._wakeup_reader, self._wakeup_writer):
                sock.close()

    def _expect(self, byte_count: int, is_length: bool) -> None:
        """Makes room for what comes next, which is either a message's length or its body."""
        self._received = bytearray(byte_count)
        self._unfilled = memoryview(self._received)
        self._is_reading_length = is_length

    def _write_unsent(self) -> None:
        # An error means that there is no room, or that the child died, which `receive` will find.
        with suppress(OSError):
            while self._unsent:
                sent_bytes = self._socket.send(self._unsent)
                del self._unsent[:sent_bytes]

    def _wait_is_interrupted(self, timeout_seconds: float) -> bool:
        """Waits until the socket is ready, and returns whether `wake` ended the wait."""
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0)
        with selectors.PollSelector() as selector:
            selector.register(self._socket, events)
            selector.register(self._wakeup_reader, selectors.EVENT_READ)
            ready = [key.fileobj for key, _ in selector.select(timeout_seconds)]
        return self._wakeup_reader in ready and bool(self._wakeup_reader.recv(_WAKEUP_BYTES))
