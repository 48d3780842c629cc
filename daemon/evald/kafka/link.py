"""A connection that hears a broker's last words."""

from typing import Any

from kafka.net import KafkaConnectionManager


class Link(KafkaConnectionManager):  # type: ignore[misc]
    """A broker refuses a login and hangs up at once. kafka-python drops the bytes that come with
    the end of a stream, so a wrong password would often read as a broken network.
    """

    async def _build_transport(self, *args: Any, **kwargs: Any) -> Any:
        transport = await super()._build_transport(*args, **kwargs)
        receive = transport._sock_recv

        def data_first() -> tuple[bytes, Exception | None]:
            data, error = receive()
            return data, None if data else error  # the next read finds the end again

        transport._sock_recv = data_first
        return transport
