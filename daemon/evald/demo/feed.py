"""The demo's traffic as a feed: its history as fast as it can be taken, then in real time."""

import json
import time
from collections.abc import Callable, Mapping

from evald.clock import wall_clock
from evald.config.monitor import Monitor, Stream
from evald.decode.columns import Events
from evald.decode.decoder import Decoder
from evald.demo.config import NAME
from evald.demo.traffic import Message, Traffic
from evald.feed import Bookmark, Delivery
from evald.records import Records
from evald.times import MINUTE

_STEP = 30 * MINUTE


class DemoFeed:
    monitors = frozenset([NAME])

    def __init__(self, monitor: Monitor, traffic: Traffic, on_live: Callable[[], None]) -> None:
        self._traffic = traffic
        self._on_live = on_live
        self._decoders = {stream: Decoder(monitor, stream, s) for stream, s in monitor.sources}
        self._offsets = dict.fromkeys(self._decoders, 0)
        self._clock = traffic.start
        self._is_live = False

    def is_near_the_present(self) -> bool:
        """True a step before `on_live`, so that the page is served by the time it is announced."""
        return self._clock >= wall_clock() - _STEP

    def poll(self, timeout_seconds: float) -> Delivery:
        if self._is_live:
            time.sleep(timeout_seconds)
        now = max(wall_clock(), self._clock)
        self._clock = min(self._clock + _STEP, now)
        messages = list(self._traffic.until(self._clock))
        events = Events.concatenate([self._decode(s, messages, now) for s in self._decoders])
        if self._clock == now and not self._is_live:
            self._is_live = True
            self._on_live()
        return Delivery(NAME, events, Bookmark(self._clock, {}))

    def _decode(self, stream: Stream, messages: list[Message], now: int) -> Events:
        own = [message for message in messages if message.stream == stream]
        offsets = range(self._offsets[stream], self._offsets[stream] + len(own))
        self._offsets[stream] = offsets.stop
        values = [json.dumps(message.value).encode() for message in own]
        records = Records("demo", offsets, values, [message.time for message in own])
        return self._decoders[stream].decode(records, now)

    # The demo keeps nothing between runs.
    def start(self, bookmarks: Mapping[str, Bookmark]) -> None: ...

    def committed(self, bookmarks: Mapping[str, Bookmark]) -> None: ...

    def close(self) -> None: ...
