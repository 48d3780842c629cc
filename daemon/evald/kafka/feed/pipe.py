"""Messages between the daemon and its reader: each is a length, then a pickle.

The daemon's end never waits past a timeout, even in mid-message: the child may freeze at any byte.
"""

import pickle
import selectors
import socket
import time
from contextlib import suppress
from typing import Any, BinaryIO

_LENGTH_BYTES = 8
_READ_BYTES = 2**20


def pack(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(_LENGTH_BYTES) + body


def wait_for_message(stream: BinaryIO) -> Any:
    """For the child. Raises EOFError once the daemon is gone."""
    length = int.from_bytes(stream.read(_LENGTH_BYTES))
    body = stream.read(length)
    if not body or len(body) < length:
        raise EOFError
    return pickle.loads(body)


class Pipe:
    """The daemon's end."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self._end = end
        self._unsent = bytearray()
        self._received = bytearray()

    @property
    def is_clogged(self) -> bool:
        return bool(self._unsent)

    @property
    def is_closed(self) -> bool:
        return self._end.fileno() < 0

    def send(self, message: object) -> None:
        """What does not fit now is sent during later calls of `receive`."""
        self._unsent += pack(message)
        self._write()

    def receive(self, timeout_seconds: float) -> Any:
        """The next message, or None if it is not whole yet. Raises EOFError if none can come."""
        deadline = time.monotonic() + timeout_seconds
        while missing := self._missing_bytes():
            try:
                data = self._end.recv(min(missing, _READ_BYTES))
            except BlockingIOError:
                self._write()
                if (left := deadline - time.monotonic()) <= 0:
                    return None
                self._wait(left)
                continue
            except OSError:
                raise EOFError from None
            if not data:
                raise EOFError
            self._received += data
        whole, self._received = self._received, bytearray()
        return pickle.loads(memoryview(whole)[_LENGTH_BYTES:])

    def close(self) -> None:
        self._end.close()

    def _missing_bytes(self) -> int:
        header = self._received[:_LENGTH_BYTES]
        length = int.from_bytes(header) if len(header) == _LENGTH_BYTES else 0
        return _LENGTH_BYTES + length - len(self._received)

    def _write(self) -> None:
        with suppress(OSError):  # there is no room, or `receive` will find that the child died
            while self._unsent:
                del self._unsent[: self._end.send(self._unsent)]

    def _wait(self, timeout_seconds: float) -> None:
        writing = selectors.EVENT_WRITE if self._unsent else 0
        with selectors.PollSelector() as selector:
            selector.register(self._end, selectors.EVENT_READ | writing)
            selector.select(timeout_seconds)
