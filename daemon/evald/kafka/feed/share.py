"""What of a monitor's input one reader takes. A single daemon's takes it all."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Protocol

from evald.config.monitor import Monitor, Stream
from evald.decode.columns import Events
from evald.records import Records


class Decoding(Protocol):
    def decode(self, records: Records, now: int) -> Events: ...


class Share:
    others: Mapping[str, Decoding] = {}  # topics of both streams, which the config does not name

    def has(self, topic: str, partition: int) -> bool:
        return True

    def mark(self, lane: str, events: Events) -> None:
        """It may note in the events which partition they came from."""


WHOLE = Share()


def streams_by_topic(monitor: Monitor, others: Collection[str] = ()) -> dict[str, set[Stream]]:
    streams = defaultdict[str, set[Stream]](set, {t: {"predictions", "outcomes"} for t in others})
    for stream, source in monitor.sources:
        for topic in source.topic:
            streams[topic].add(stream)
    return dict(streams)
