"""Writing to a topic of the configured cluster, with its login."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError

from evald.config.kafka import Kafka
from evald.errors import EvaldError
from evald.kafka.connection import client_options
from evald.kafka.problems import UnreadableError

_TIMEOUT_SECONDS = 10


class TopicWriter:
    """For one thread. It connects on demand, and after any failure starts afresh."""

    def __init__(self, kafka: Kafka, topic: str) -> None:
        self._kafka = kafka
        self._topic = topic
        self._client: Any = None

    def send(self, messages: Iterable[tuple[bytes, bytes]]) -> None:
        """Of keys and values. Returns once all replicas in sync have them; on failure some may."""
        try:
            self._client = self._client or self._connect()
            receipts = [self._client.send(self._topic, value, key=key) for key, value in messages]
            self._client.flush(timeout=4 * _TIMEOUT_SECONDS)
            for receipt in receipts:
                receipt.get(timeout=0)
        except (KafkaError, UnreadableError, OSError) as error:
            self.close()
            raise EvaldError(f"cannot write to the topic {self._topic}: {error}") from error

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with suppress(KafkaError):
                client.close(timeout=0)

    def _connect(self) -> Any:
        timeout_ms = 1000 * _TIMEOUT_SECONDS
        return KafkaProducer(
            bootstrap_servers=self._kafka.bootstrap_servers,
            **client_options(self._kafka),
            acks="all",
            enable_idempotence=True,
            allow_auto_create_topics=False,
            bootstrap_timeout_ms=timeout_ms,
            max_block_ms=timeout_ms,
            request_timeout_ms=timeout_ms,
            delivery_timeout_ms=3 * timeout_ms,
            linger_ms=50,
            batch_size=2**18,
        )
