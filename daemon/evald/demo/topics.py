"""The demo's traffic, sent to Kafka."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from evald.clock import wall_clock
from evald.config.monitor import Monitor, Stream
from evald.config.root import Address
from evald.demo.traffic import HISTORY, Message, Traffic
from evald.kafka.producing import OutgoingRecord, Producer

_PARTITIONS = {"predictions": 3, "outcomes": 2}


def send_traffic(broker: Address, monitor: Monitor, on_live: Callable[[Traffic], None]) -> None:
    """Runs until it is interrupted.

    Only new topics get the history. On older ones a reader's clock may be past it already, and a
    day's events would then count as the last minute's.
    """
    topics = {stream: source.topic[0] for stream, source in monitor.sources}
    with closing(Producer(str(broker))) as producer:
        created = producer.create_topics({topics[stream]: _PARTITIONS[stream] for stream in topics})
        now = wall_clock()
        are_new = len(created) == len(topics)
        traffic = Traffic(now, HISTORY) if are_new else Traffic(now, history=0, seed=now)
        producer.send(_records(topics, traffic.until(now)))
        on_live(traffic)
        while True:
            producer.send(_records(topics, traffic.until(wall_clock())))
            time.sleep(0.1)


def _records(topics: dict[Stream, str], messages: Iterable[Message]) -> Iterator[OutgoingRecord]:
    for message in messages:
        key, value = message.value["id"].encode(), json.dumps(message.value).encode()
        yield OutgoingRecord(topics[message.stream], key, value, message.time)
