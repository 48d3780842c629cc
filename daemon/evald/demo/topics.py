"""The demo's traffic, sent to Kafka."""

import json
import time
from collections.abc import Callable, Iterable
from contextlib import closing

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError

from evald.clock import wall_clock
from evald.config.monitor import Monitor, Stream
from evald.config.root import Address
from evald.demo.traffic import HISTORY, Message, Traffic
from evald.errors import EvaldError
from evald.times import MILLISECOND

_PARTITIONS = {"predictions": 3, "outcomes": 2}
_TIMEOUT_MS = 10_000


def send_traffic(broker: Address, monitor: Monitor, on_live: Callable[[Traffic], None]) -> None:
    """Runs until it is interrupted.

    Only new topics get the history. On older ones a reader's clock may be past it already, and a
    day's events would then count as the last minute's.
    """
    topics = {stream: source.topic[0] for stream, source in monitor.sources}
    options = {"bootstrap_servers": str(broker), "bootstrap_timeout_ms": _TIMEOUT_MS}
    try:
        with closing(KafkaAdminClient(**options)) as admin:
            are_new = _create(admin, topics)
        now = wall_clock()
        traffic = Traffic(now, HISTORY) if are_new else Traffic(now, history=0, seed=now)
        producer = KafkaProducer(**options, linger_ms=50, batch_size=2**18)
        try:
            _send(producer, topics, traffic.until(now))
            on_live(traffic)
            while True:
                _send(producer, topics, traffic.until(wall_clock()))
                time.sleep(0.1)
        finally:
            producer.close(timeout=1)
    except KafkaError as error:
        raise EvaldError(f"cannot send to Kafka at {broker}: {error}") from error


def _create(admin: KafkaAdminClient, topics: dict[Stream, str]) -> bool:
    """Creates those that are missing, and says whether all were."""
    existing = admin.list_topics()
    missing = {
        topic: {"num_partitions": _PARTITIONS[stream]}
        for stream, topic in topics.items()
        if topic not in existing
    }
    if missing:
        admin.create_topics(missing, wait_for_metadata=True)
    return len(missing) == len(topics)


def _send(producer: KafkaProducer, topics: dict[Stream, str], messages: Iterable[Message]) -> None:
    receipts = [
        producer.send(
            topics[message.stream],
            json.dumps(message.value).encode(),
            key=message.value["id"].encode(),
            timestamp_ms=message.time // MILLISECOND,
        )
        for message in messages
    ]
    producer.flush()
    for receipt in receipts:
        receipt.get()
