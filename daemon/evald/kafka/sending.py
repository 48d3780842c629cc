"""Writing to topics of the configured cluster, with its login."""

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


Message = tuple[str, bytes | None, bytes]  # its topic, its key and its value


class TopicWriter:
    """For one thread. It connects on demand, and after any failure starts afresh."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._client: Any = None

    def send(self, messages: Iterable[Message]) -> None:
        """Returns once all replicas in sync have them. On failure, some may."""
        topics, receipts = set(), []
        try:
            for topic, key, value in messages:
                topics.add(topic)
                self._client = self._client or new_producer(self._kafka)
                receipts.append(self._client.send(topic, value, key=key))
            if receipts:
                self._client.flush(timeout=4 * _TIMEOUT_SECONDS)
            for receipt in receipts:
                receipt.get(timeout=0)
        except (KafkaError, UnreadableError, OSError) as error:
            self.close()
            names = ", ".join(sorted(topics))
            raise EvaldError(f"cannot write to the topic {names}: {error}") from error

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with suppress(KafkaError):
                client.close(timeout=0)


def new_producer(kafka: Kafka, **options: Any) -> Any:
    timeout_ms = 1000 * _TIMEOUT_SECONDS
    return KafkaProducer(
        bootstrap_servers=kafka.bootstrap_servers,
        **client_options(kafka),
        **options,
        acks="all",
        enable_idempotence=True,
        allow_auto_create_topics=False,
        bootstrap_timeout_ms=timeout_ms,
        max_block_ms=timeout_ms,
        request_timeout_ms=timeout_ms,
        delivery_timeout_ms=3 * timeout_ms,
        reconnect_backoff_max_ms=2000,
        linger_ms=50,
        batch_size=2**18,
        metrics_enabled=False,
    )
