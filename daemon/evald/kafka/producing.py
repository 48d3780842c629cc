"""Writing to a cluster that needs no login, as the demo does."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError

from evald.errors import EvaldError
from evald.times import MILLISECOND

_TIMEOUT_MS = 10_000


class OutgoingRecord(NamedTuple):
    topic: str
    key: bytes
    value: bytes
    time: int


class Producer:
    def __init__(self, broker: str) -> None:
        self._broker = broker
        self._options = {"bootstrap_servers": broker, "bootstrap_timeout_ms": _TIMEOUT_MS}
        with self._translated():
            self._client = KafkaProducer(**self._options, linger_ms=50, batch_size=2**18)

    def create_topics(self, partitions: Mapping[str, int]) -> list[str]:
        """Creates those that are missing, and returns their names."""
        with self._translated(), closing(KafkaAdminClient(**self._options)) as admin:
            existing = admin.list_topics()
            missing = {t: {"num_partitions": n} for t, n in partitions.items() if t not in existing}
            if missing:
                admin.create_topics(missing, wait_for_metadata=True)
        return list(missing)

    def send(self, records: Iterable[OutgoingRecord]) -> None:
        """Returns once the broker has them all."""
        with self._translated():
            receipts = [
                self._client.send(topic, value, key=key, timestamp_ms=time // MILLISECOND)
                for topic, key, value, time in records
            ]
            self._client.flush()
            for receipt in receipts:
                receipt.get()

    def close(self) -> None:
        with self._translated():
            self._client.close(timeout=1)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except KafkaError as error:
            raise EvaldError(f"cannot send to Kafka at {self._broker}: {error}") from error
