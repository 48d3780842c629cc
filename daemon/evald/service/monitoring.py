"""One monitor as the daemon runs it: its pipeline, its place in the feed, and its log."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from evald.config.kafka import Kafka
from evald.config.monitor import Monitor
from evald.decode.columns import Events
from evald.feed import POSITIONS, Bookmark, Delivery
from evald.pipeline import Pipeline, monitor_keyspace
from evald.service.fates import Fates, fates_of
from evald.service.outbox import Outbox, discard_outbox
from evald.service.shipping import Shipping
from evald.snapshot import MonitorSnapshot, Rejection, Sample
from evald.state.keyspace import Keyspace
from evald.state.seed_mark import refuse_half_seeded
from evald.times import NO_TIME, format_instant

log = logging.getLogger(__name__)

_LOG_EVERY_SECONDS = 60


class Monitoring:
    def __init__(
        self,
        name: str,
        monitor: Monitor,
        root: Keyspace,
        has_feed: bool,
        kafka: Kafka | None = None,
    ) -> None:
        self.name = name
        self.no_events = Events.none(monitor)
        keyspace = monitor_keyspace(root, name)
        refuse_half_seeded(name, keyspace)
        self._shipping: Shipping | None = None
        if monitor.pairs and kafka:
            outbox = Outbox(monitor, keyspace)
            self.pipeline = Pipeline(name, monitor, root, on_pairs=outbox.add)
            self._shipping = Shipping(name, outbox, kafka, monitor.pairs.topic)
        else:
            self.pipeline = Pipeline(name, monitor, root)
            if unsent := discard_outbox(keyspace):
                log.warning("%s: it has no `pairs` now, so %d unsent are dropped", name, unsent)
        self._positions = self.pipeline.keyspace.get(POSITIONS, {})
        self._watermark: int | None = None
        self._health: list[Sample] = []
        self.problem = "its sources have not answered yet" if has_feed else None
        self._logged_at: dict[tuple[str, str], float] = {}
        self._unlogged = Counter[tuple[str, str]]()
        if self.clock == NO_TIME:
            log.info("%s: starting with no history", name)
        else:
            log.info("%s: carrying on from %s", name, format_instant(self.clock))

    @property
    def clock(self) -> int:
        return self.pipeline.clock

    @property
    def bookmark(self) -> Bookmark:
        return Bookmark(self.clock, self._positions, self.pipeline.watermark)

    def note(self, delivery: Delivery) -> None:
        """All of a delivery but its events, which must be applied before the next checkpoint."""
        self.pipeline.has_news |= delivery.bookmark.positions != self._positions
        self._positions, self._watermark = delivery.bookmark.positions, delivery.bookmark.watermark
        self._health, self.problem = delivery.health, delivery.problem
        for gap in delivery.gaps:
            self.pipeline.interrupt(gap.records, delivery.bookmark.clock)

    def apply(self, events: Events, clock: int, pause: Callable[[], None]) -> None:
        self._log(events.rejections)
        watermark = clock if self._watermark is None else min(clock, self._watermark)
        self.pipeline.apply(events, clock, pause, watermark)

    def apply_request(self, events: Events, arrival: int, pause: Callable[[], None]) -> Fates:
        before = self.pipeline.counts
        self.apply(events, max(arrival, self.clock), pause)
        return fates_of(events, before, self.pipeline.counts)

    def save(self) -> None:
        self.pipeline.save()
        self.pipeline.keyspace.update(POSITIONS, self._positions)
        if self._shipping:
            self._shipping.outbox.save()

    def committed(self) -> None:
        if self._shipping:
            self._shipping.outbox.committed()

    def close(self) -> None:
        if self._shipping:
            self._shipping.close()

    def ship(self) -> None:
        if self._shipping:
            self.pipeline.has_news |= self._shipping.take_turn(self.pipeline.pair_texts)

    @property
    def has_pairs_to_ship(self) -> bool:
        return self._shipping is not None and self._shipping.outbox.is_ready

    def snapshot(self) -> MonitorSnapshot:
        snapshot = self.pipeline.snapshot()
        shipping = self._shipping.samples() if self._shipping else []
        return replace(snapshot, samples=snapshot.samples + self._health + shipping)

    def _log(self, rejections: list[Rejection]) -> None:
        now = time.monotonic()
        for rejection in rejections:
            kind = (rejection.stream, rejection.reason)
            if kind in self._logged_at and now - self._logged_at[kind] < _LOG_EVERY_SECONDS:
                self._unlogged[kind] += 1
                continue
            self._logged_at[kind] = now
            others = self._unlogged.pop(kind, 0)
            log.warning(
                "%s: rejected one of the %s, at %s position %d: %s%s",
                self.name,
                rejection.stream,
                rejection.origin,
                rejection.position,
                rejection.cause,
                f" ({others} more like it since the last such line)" if others else "",
            )
