"""Connects to brokers through `kafka.net`, the private network layer of kafka-python.

This is the only module that imports `kafka.net`. kafka-python 3.1 rebuilds that layer, so this is
the module to port when the pin is lifted. It corrects three faults of the library: sockets that
stay open after a failure, the loss of what a broker sends just before it disconnects, and needless
copies of every response.
"""

import io
import socket
import ssl
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any
from weakref import WeakSet

from kafka.errors import KafkaConnectionError
from kafka.net import (
    KafkaConnection,
    KafkaSSLTransport,
    KafkaTCPTransport,
    NetworkSelector,
    create_connection,
)
from kafka.net.compat import KafkaNetClient
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.protocol.parser import KafkaProtocol

from evald.kafka.problems import ThrottledError, UnreadableError

EVENT_LOOP_FILES = 3  # Each client has a selector, and a pair of sockets that wakes it.

_MAX_RESPONSE_BYTES = 128 * 2**20
_READ_BYTES = 2**20  # kafka-python asks for 4 kB at a time, but accepts as much as it is given.
_LENGTH_BYTES = 4  # Each response starts with its length.
_THROTTLE_POLL_MS = 1000
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
]


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """kafka-python requires the source of OAUTHBEARER tokens to inherit from this class."""


class Connections:
    """Holds one event loop, and one connection to each server that has been sent a request."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = {**options, "receive_message_max_bytes": _MAX_RESPONSE_BYTES}
        self._by_server: dict[str, Any] = {}
        try:
            self._loop = _EventLoop()
        except OSError as error:  # For example, there are too many open files.
            raise UnreadableError(f"cannot connect to Kafka: {error.strerror}") from None

    def __len__(self) -> int:
        """Counts the connections, from which a pool estimates the files that a client needs."""
        return len(self._by_server)

    def exchange(
        self,
        requests: Mapping[str, Any],
        is_decided: Callable[[Collection[Any]], bool],
        timeout_seconds: float,
    ) -> dict[str, Any]:
        """Sends each server its request, and returns the future of each response.

        It waits until all the futures are done, `is_decided` holds for them, or the time is up.
        """
        futures = {
            server: self._connection_to(server, timeout_seconds).send_request(request)
            for server, request in requests.items()
        }
        deadline = time.monotonic() + timeout_seconds
        while not (all(f.is_done for f in futures.values()) or is_decided(futures.values())):
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                break
            self._loop.poll(timeout_ms=seconds_left * 1000)
        return futures

    def close(self) -> None:
        for connection in self._by_server.values():
            connection.close()
        self._loop.close()

    def _connection_to(self, server: str, timeout_seconds: float) -> Any:
        """Returns a connection, after waiting out any pause that the broker's quota demands."""
        connection = self._by_server.get(server)
        deadline = time.monotonic() + timeout_seconds
        while connection and connection.paused and not connection.closed:
            if time.monotonic() > deadline:
                # The connection stays open, because a new one would evade the pause.
                raise ThrottledError(
                    f"the Kafka broker at {server} is throttling evald, "
                    "which has exceeded its quota"
                )
            self._loop.poll(timeout_ms=_THROTTLE_POLL_MS)
        if connection is None or connection.closed:
            connection = _connect(self._loop, server, self._options, timeout_seconds)
            self._by_server[server] = connection
        return connection


def construct_without_leaks(client_type: Callable[..., Any], **options: Any) -> Any:
    """Creates one of kafka-python's clients, and leaves nothing open if that fails.

    Their constructors open files and start a thread before they connect. When they raise, the
    caller gets no object that it could close.
    """
    with ExitStack() as on_failure:

        def network_client(**settings: Any) -> Any:
            client = KafkaNetClient(net=_EventLoop(**settings), **settings)
            on_failure.callback(client.close)
            return client

        client = client_type(kafka_client=network_client, **options)
        on_failure.pop_all()
    return client


class _EventLoop(NetworkSelector):  # type: ignore[misc]
    """Extends kafka-python's event loop to close all of its sockets when it is closed.

    By itself, kafka-python leaves a socket to the garbage collector if it failed to connect, or if
    it still has bytes for a broker that has stopped reading.
    """

    def __init__(self, **options: Any) -> None:
        self._sockets = WeakSet[socket.socket]()
        super().__init__(**options)

    def register_event(self, fileobj: socket.socket, event: int, task: Any) -> None:
        self._sockets.add(fileobj)
        super().register_event(fileobj, event, task)

    def close(self) -> None:
        try:
            super().close()
        finally:
            for sock in list(self._sockets):
                sock.close()


def _connect(loop: _EventLoop, server: str, options: dict[str, Any], timeout_seconds: float) -> Any:
    """Returns a connection at once. Its requests wait for the login, and fail with its error."""
    connection = KafkaConnection(loop, node_id=server, **options)
    deadline = time.monotonic() + timeout_seconds

    async def log_in() -> None:
        transport = None
        try:
            transport = await _open_transport(loop, server, options.get("ssl_context"), deadline)
            try:
                await transport.handshake()
            except OSError as error:
                raise KafkaConnectionError(f"Handshake failed: {error}") from None
            connection.connection_made(transport)
            connection.parser.__class__ = _ResponseParser  # There is no option for its type.
            await connection.initialize(timeout_at=deadline)
        except Exception as error:
            connection.close(error)
        finally:
            if transport and not connection.connected:
                transport.abort()

    loop.call_soon(log_in)
    return connection


async def _open_transport(
    loop: _EventLoop, server: str, tls: ssl.SSLContext | None, deadline: float
) -> Any:
    host, _, port = server.rpartition(":")
    host = host.strip("[]")  # An IPv6 address is written in brackets.
    plain = await create_connection(loop, host, int(port), _SOCKET_OPTIONS, timeout_at=deadline)
    if tls:
        tls.sslsocket_class = _DataFirstTlsSocket
        return KafkaSSLTransport(loop, plain, host=host, ssl_context=tls)
    data_first = _DataFirstSocket(fileno=plain.detach())
    data_first.setblocking(False)
    return KafkaTCPTransport(loop, data_first, host=host)


class _ResponseParser(KafkaProtocol):  # type: ignore[misc]
    """Cuts the received bytes into responses, and copies each only once.

    kafka-python's own parser copies them five times, which is a tenth of the work of reading
    messages of a kilobyte.
    """

    _chunks: tuple[bytes, ...] = ()
    _missing_bytes = _LENGTH_BYTES

    def receive_bytes(self, data: bytes) -> list[Any]:
        self._chunks += (data,)
        self._missing_bytes -= len(data)
        responses = []
        while self._missing_bytes <= 0:
            received = b"".join(self._chunks)
            length = int.from_bytes(received[:_LENGTH_BYTES], signed=True)
            self._validate_frame_size(length)
            end = _LENGTH_BYTES + length
            if len(received) >= end:
                response = _Response(received[:end])
                response.seek(_LENGTH_BYTES)
                responses.append(self._process_response(response))
                received, end = received[end:], _LENGTH_BYTES
            self._chunks, self._missing_bytes = (received,), end - len(received)
        return responses


class _Response(io.BytesIO):
    """Gives out the rest of its bytes as a view, which is how kafka-python reads the body."""

    def read(self, size: int | None = None) -> Any:
        return memoryview(self.getvalue())[self.tell() :] if size is None else super().read(size)


class _DataFirstSocket(socket.socket):
    """Reports the end of the stream only after the data before it has been processed.

    A broker that refuses a login disconnects at once. kafka-python reads until the socket would
    block, and drops all that it has read if the stream ends first. A wrong password would then
    often look like a broken network. So an end that directly follows data is reported as "would
    block", and is met again in the next round of reads.
    """

    _had_data = False

    def recv(self, size: int = 1024, flags: int = 0) -> bytes:
        had_data = self._had_data
        self._had_data = False
        try:
            data = super().recv(max(size, _READ_BYTES), flags)
        except ConnectionError:
            if not had_data:
                raise
            data = b""
        if had_data and not data:
            raise BlockingIOError
        self._had_data = bool(data)
        return data


class _DataFirstTlsSocket(_DataFirstSocket, ssl.SSLSocket):
    pass
