"""Connects one monitor's join to its aggregator, for a process that runs both.

The two stage their writes in the same keyspace, so one checkpoint makes both durable. An event is
therefore either pending in the join or counted in the aggregator, and never both or neither.

The *watermark* is the time up to which all input has been read. An event waits for its partner for
the config's `wait`, which is measured by the *expiry watermark*. That one trails the watermark
while a label may still be on its way. A *fate* is what the join did with an event, such as
"duplicate".
"""

from collections.abc import Callable

from evald.aggregator import Aggregator
from evald.config.monitor import Monitor
from evald.join.join import Join
from evald.migration import open_monitor_state
from evald.model.changes import FOUND, EventFate, Forgotten, TracedPairRows
from evald.model.events import Events
from evald.multilabel import open_aggregator
from evald.state.keyspace import Keyspace

_MIN_EVENTS_TO_PREFETCH = 10_000


class Pipeline:
    def __init__(
        self,
        name: str,
        monitor: Monitor,
        root: Keyspace,
        on_pairs: Callable[[TracedPairRows], None] | None = None,
        forget_pairs: Callable[[Forgotten], bool] = lambda _: False,
    ) -> None:
        """Resumes from the last checkpoint, and joins any events that it left pending.

        `forget_pairs` erases what `on_pairs` has kept of some ids, and says whether it had any.
        """
        self._forget_pairs = forget_pairs
        self.monitor = monitor
        self.keyspace = open_monitor_state(name, monitor, root)
        self.join = Join(monitor, self.keyspace)
        self.aggregator = open_aggregator(name, monitor, self.keyspace, on_pairs=on_pairs)
        self.apply(Events.empty(monitor), self.watermark, expiry_watermark=self.expiry_watermark)

    @property
    def watermark(self) -> int:
        return self.join.progress.watermark

    @property
    def expiry_watermark(self) -> int:
        return self.join.progress.expiry_watermark

    def apply(
        self,
        events: Events,
        watermark: int,
        pause: Callable[[], None] | None = None,
        expiry_watermark: int | None = None,
    ) -> list[EventFate]:
        """Joins and aggregates all the events that arrived up to the watermark.

        Waits end by `expiry_watermark`, which is the watermark by default. Long work is done in
        chunks, and `pause` is called between them so that the caller can take a checkpoint.
        Returns the fates of the events that were not simply new or paired.
        """
        if expiry_watermark is None:
            expiry_watermark = watermark
        if len(events) >= _MIN_EVENTS_TO_PREFETCH:
            # The last batch is aggregated on this core, while another reads the ids of this one.
            with self.join.prefetching(events, expiry_watermark):
                self.aggregator.drain_full_buffer()
        fates: list[EventFate] = []
        for changes in self.join.apply(events, watermark, expiry_watermark):
            self.aggregator.apply(changes)
            fates += changes.unusual_fates
            if forgotten := changes.forgotten:
                had_rows = self.aggregator.forget(forgotten) | self._forget_pairs(forgotten)
                fates += [(now, *FOUND) for now in forgotten.now[forgotten.was_held | had_rows]]
            if pause and self.join.has_pending_work:
                pause()
        return fates

    def defer(
        self, events: Events, watermark: int, expiry_watermark: int | None = None
    ) -> list[EventFate] | None:
        """Does the work of `apply` more cheaply for a few events, as `Join.defer` explains.

        Returns None, and changes nothing, if the caller must use `apply` instead. Deferred events
        are in the next checkpoint, but they show in the metrics only after the next `apply`.
        """
        if expiry_watermark is None:
            expiry_watermark = watermark
        changes = self.join.defer(events, watermark, expiry_watermark)
        if changes is None:
            return None
        self.aggregator.apply(changes)
        return list(changes.unusual_fates)

    def refreshed(self) -> Aggregator:
        """Brings the aggregator up to date, and returns it for reading."""
        self.aggregator.refresh()
        return self.aggregator

    def save(self) -> None:
        """Stages this monitor's part of the next checkpoint."""
        self.join.save()
        self.aggregator.save()

    def evict(self) -> None:
        """Frees the memory of whatever can be read back from the store."""
        self.join.evict()
        self.aggregator.evict()
