"""Joins predictions with outcomes by id, and ends the wait of those that find no partner.

This module drives the work and stores it, and join/rules.py has the rules. It guarantees that:

- Any division of the same events into batches gives the same changes, in the same order.
- The state may be saved after any batch of changes. Events that were taken in but are not yet
  joined go into the checkpoint, and the next process joins them under the same settings.

The *watermark* is the time up to which input has been read. An event is held for the config's
`wait`, until its *deadline*. Deadlines are measured by the *expiry watermark*, which trails the
watermark while a label may still be on its way. An *entry* is all that is held for one id, and a
*fate* is what became of an event, such as "paired" or "duplicate". A *step* is one
prediction, outcome or deadline applied to its entry, and a *journal* records what the steps did.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evald.config.features import is_listed
from evald.config.monitor import Monitor
from evald.join.expiry import NO_DEADLINES, ExpiryQueue
from evald.join.fast_path import FastPath
from evald.join.id_texts import IdTexts
from evald.join.journal import Journal
from evald.join.labels import resolve_labels, unusual_fates
from evald.join.rows import Layout, slice_column
from evald.join.rules import ENTRY_TYPES, Entry, entry_type_name
from evald.join.steps import (
    ERASE,
    EXPIRE,
    Arrivals,
    Steps,
    held_outcomes,
    held_predictions,
    take_step,
)
from evald.model.changes import Changes, EventFate, IngestCounts
from evald.model.events import FORGET, Events
from evald.model.inputs import InputTable
from evald.model.tables import Ints
from evald.state.erasure import record_erasure
from evald.state.id_table import IdTable
from evald.state.keyspace import Keyspace
from evald.state.monitor import id_keyspace, input_keyspace
from evald.state.progress import JoinProgress, join_keyspace
from evald.times import END_OF_TIME, NO_TIME

# When the watermark jumps, millions of waits can end at once. They end in chunks of this size.
DEADLINES_PER_CHUNK = 150_000
# Every checkpoint writes all the deferred events again, so there may be only a few.
MAX_DEFERRED_EVENTS = 64

_MIN_BYTES_TO_EVICT = 32_000  # A smaller table is not worth a write to the store.
_ENDLESS_WAIT = 2**61  # A replay may have no `wait`.


class _Pass(NamedTuple):
    """How far one pass of the join goes, and under which settings. It is stored as a list."""

    watermark: int
    expiry_watermark: int
    wait: int
    entry_type: str


class Join:
    def __init__(
        self, monitor: Monitor, monitor_keyspace: Keyspace, expected_ids: int | None = None
    ) -> None:
        """Resumes from the last checkpoint. A replay, which has none, may give `expected_ids`."""
        self._monitor = monitor
        self._monitor_keyspace = monitor_keyspace
        self._keyspace = keyspace = join_keyspace(monitor_keyspace)
        self._wait = monitor.wait or _ENDLESS_WAIT
        self._entry_type = entry_type_name(monitor)
        self._no_changes = Changes.empty(monitor, NO_TIME)
        self.progress = JoinProgress(keyspace)
        # Events up to this time have been joined. It trails the watermark while work is pending.
        self.joined_until: int = keyspace.get("reached", NO_TIME)

        self._layout = Layout(monitor, keyspace, self.progress.origins)
        # state/replication.py declares how a cluster replicates the keys under this keyspace.
        self._entries = IdTable(keyspace, self._layout.pair.itemsize, expected_ids)
        self._deadlines = ExpiryQueue(keyspace.under("expiry"))
        ids = id_keyspace(monitor, monitor_keyspace)
        self._id_texts = IdTexts(monitor, join_keyspace(ids)) if ids else None

        self._pending_predictions = self._load_pending("predictions", self._layout.prediction)
        self._pending_outcomes = self._load_pending("outcomes", self._layout.outcome)
        self._pending_names: Mapping[int, str] = keyspace.get("names", {})
        self._input_keyspace = input_keyspace(monitor, keyspace)
        self._pending_inputs = self._load_pending_inputs()
        self._no_arrivals = self._pending_predictions[:0], self._pending_outcomes[:0]
        self._dry_run = DryRun(self._entries, ENTRY_TYPES[self._entry_type], self._wait)
        # Events that a checkpoint left pending are joined under the settings that took them in.
        # Their fates may have been reported already, and an edit of the config must not undo that.
        interrupted = keyspace.get("interrupted_pass")
        self._interrupted_pass: _Pass | None = interrupted and _Pass(*interrupted)

    @property
    def oldest_wait(self) -> int | None:
        """The arrival of the oldest event that has not reached its deadline, if there is one.

        A cluster uses it to decide how much of its log of held ids may be deleted.
        """
        return next(iter(self._deadlines.peek(END_OF_TIME, 1)["arrival"].tolist()), None)

    @property
    def has_pending_work(self) -> bool:
        """True if some events or deadlines up to the watermarks have yet to be processed."""
        if self.joined_until < self.progress.watermark:
            return True
        return len(self._deadlines.peek(self.progress.expiry_watermark - self._wait, 1)) > 0

    def apply(self, events: Events, watermark: int, expiry_watermark: int) -> Iterator[Changes]:
        """Joins all the events that arrived up to the watermark, and ends the waits that are due.

        It yields one batch of changes for each chunk of work, and then a batch with no rows that
        has the final watermarks. The first batch also carries the counts of the records read.
        """
        ingest, origins = self._count(events), events.origins
        arrivals = self._as_arrivals(events, max(self.progress.watermark, watermark))
        self._take_in(events, *arrivals, watermark, expiry_watermark)
        self._dry_run.clear()
        for changes in self._finish_pending_work():
            yield replace(
                changes,
                watermark=self.joined_until,
                expiry_watermark=self._expired_until,
                ingest=ingest,
                origins=origins,
            )
            ingest, origins = [], {}

    def prefetching(self, events: Events, expiry_watermark: int) -> AbstractContextManager[None]:
        """Reads the ids that the next `apply` will need from disk, while the block does other work.

        The block must not use the join, or take a checkpoint.
        """
        due = self._deadlines.peek(expiry_watermark - self._wait, len(events))
        ids = [events.predictions["id"], events.outcomes["id"], due["id"]]
        return self._entries.prefetching(np.concatenate(ids))

    def defer(self, events: Events, watermark: int, expiry_watermark: int) -> Changes | None:
        """Takes in a few events for the next `apply`, and says now which fates they will meet.

        A pass of the join costs as much for one event as for a hundred, so single HTTP requests are
        answered this way and joined together later. The events must arrive after the present
        watermark. The result has no rows, only the fates and the counts of the records read.

        Returns None, and changes nothing, if too many are deferred or a fate cannot be foreseen.
        A request to forget an id is never deferred.
        """
        pending = len(self._pending_predictions) + len(self._pending_outcomes)
        if pending + len(events) > MAX_DEFERRED_EVENTS or events.forgets.any():
            return None
        arrivals = self._as_arrivals(events, watermark)
        steps = Steps(*arrivals, NO_DEADLINES, NO_DEADLINES["arrival"], self._layout)
        if (fates := self._dry_run.fates(steps)) is None:
            return None
        ingest = self._count(events)
        self._take_in(events, *arrivals, watermark, expiry_watermark)
        return replace(self._no_changes, ingest=ingest, origins=events.origins, unusual_fates=fates)

    def save(self) -> None:
        """Stages the join's part of the next checkpoint."""
        self.progress.save()
        self._keyspace.update("reached", self.joined_until)
        self._entries.save()
        self._deadlines.save()
        self._save_pending()

    def evict(self) -> None:
        """Frees the memory of whatever can be read back from the store.

        It must not be called while `apply` is under way, or between a `save` and its commit.
        """
        self._deadlines.evict()
        if self._entries.size_bytes > _MIN_BYTES_TO_EVICT:
            self._entries.spill()

    @property
    def _expired_until(self) -> int:
        """The expiry watermark, held back to the work that has really been done."""
        return min(self.progress.expiry_watermark, self.joined_until)

    @property
    def _current_pass(self) -> _Pass:
        progress = self.progress
        return _Pass(progress.watermark, progress.expiry_watermark, self._wait, self._entry_type)

    def _count(self, events: Events) -> list[IngestCounts]:
        return [] if events.is_empty else [IngestCounts.of(events, self.progress.watermark)]

    def _as_arrivals(self, events: Events, watermark: int) -> tuple[Arrivals, Arrivals]:
        """Converts events to held rows, which arrive between the present watermark and this one."""
        predictions, outcomes = self._no_arrivals
        earliest = self.progress.watermark
        if len(events.predictions):
            predictions = held_predictions(events, self._monitor, self._layout, earliest, watermark)
        if len(events.outcomes):
            outcomes = held_outcomes(events, self._layout, earliest, watermark)
        return predictions, outcomes

    def _take_in(
        self,
        events: Events,
        predictions: Arrivals,
        outcomes: Arrivals,
        watermark: int,
        expiry_watermark: int,
    ) -> None:
        """Adds events to the pending ones, with the texts that they will need."""
        self.progress.advance(watermark, expiry_watermark)
        if self._id_texts:
            has_pending = bool(self._pending_predictions or self._pending_outcomes)
            self._id_texts.add(events.ids, keep_earlier=has_pending)
        if predictions:
            earlier_names = self._pending_names if self._pending_predictions else None
            self._pending_names = (
                {**earlier_names, **events.names} if earlier_names else events.names
            )
            self._pending_predictions += predictions
            self._pending_inputs = InputTable.stack([self._pending_inputs, events.inputs])
        if outcomes:
            self._pending_outcomes += outcomes

    def _finish_pending_work(self) -> Iterator[Changes]:
        if self._interrupted_pass:
            yield from self._run(self._interrupted_pass)
            self._interrupted_pass = None
        yield from self._run(self._current_pass)
        # Even an empty slice would keep the memory of its whole batch.
        self._pending_predictions, self._pending_outcomes = self._no_arrivals
        self._pending_inputs = None
        yield self._no_changes

    def _run(self, this_pass: _Pass) -> Iterator[Changes]:
        """Processes the events and deadlines of one pass, a chunk at a time."""
        expire_before = this_pass.expiry_watermark - this_pass.wait
        while True:
            due = self._deadlines.peek(expire_before, DEADLINES_PER_CHUNK)
            if not len(due) and not self._has_pending_events_by(this_pass.watermark):
                break
            # If more deadlines may be due than fit, the chunk ends at the last one that does.
            is_full_chunk = len(due) == DEADLINES_PER_CHUNK
            until = (
                int(due["arrival"][-1]) + this_pass.wait if is_full_chunk else this_pass.watermark
            )
            yield self._run_chunk(this_pass, max(until, self.joined_until))
        self.joined_until = max(self.joined_until, this_pass.watermark)

    def _has_pending_events_by(self, time: int) -> bool:
        streams = self._pending_predictions, self._pending_outcomes
        return any(pending and pending.rows["arrival"][0] <= time for pending in streams)

    def _run_chunk(self, this_pass: _Pass, until: int) -> Changes:
        """Joins the pending events that arrived by `until`, and ends the waits due by then."""
        predictions, self._pending_predictions = self._pending_predictions.split(until)
        outcomes, self._pending_outcomes = self._pending_outcomes.split(until)
        self._start_waits(predictions, outcomes)

        expire_before = min(until + 1, this_pass.expiry_watermark) - this_pass.wait
        # Events of this very chunk may reach their deadlines in it too.
        max_deadlines = DEADLINES_PER_CHUNK + len(predictions) + len(outcomes)
        due = self._deadlines.peek(expire_before, max_deadlines)
        self._deadlines.drop(len(due))
        # A shortened `wait` or a trailing expiry watermark can leave deadlines in the past. Changes
        # never go back in time, so those waits end at the start of this chunk.
        deadline_times = np.maximum(due["arrival"] + this_pass.wait, self.joined_until)
        self.joined_until = until

        steps = Steps(predictions, outcomes, due, deadline_times, self._layout)
        slots = self._entries.slots(steps.ids)
        journal = self._take_steps(steps, slots, ENTRY_TYPES[this_pass.entry_type])
        id_texts = self._id_texts
        if id_texts:
            id_texts.hold(predictions.ids.tolist())
        changes = resolve_labels(
            journal,
            steps,
            self._monitor,
            self._pending_names,
            until,
            id_texts,
            self._pending_inputs,
        )
        if id_texts:
            ends_wait = (steps.kinds == EXPIRE) | (steps.kinds == ERASE)
            id_texts.release(steps.ids[ends_wait & (self._entries.sizes(slots) == 0)].tolist())
        if changes.forgotten:
            digests = steps.ids[steps.kinds == ERASE].tolist()
            record_erasure(self._monitor_keyspace, changes.forgotten.now.item(-1), digests)
        return changes

    def _start_waits(self, predictions: Arrivals, outcomes: Arrivals) -> None:
        """Queues a deadline for each event that has a time."""
        if self._wait == _ENDLESS_WAIT:
            return
        if (forgets := outcomes.rows["label"] == FORGET).any():
            outcomes = outcomes[~forgets]
        arrivals = np.concatenate([predictions.rows["arrival"], outcomes.rows["arrival"]])
        order = np.argsort(arrivals, kind="stable")
        order = order[arrivals[order] != NO_TIME]
        ids = np.concatenate([predictions.ids, outcomes.ids])
        sequences = np.concatenate([predictions.sequences, outcomes.sequences])
        self._deadlines.push(arrivals[order], ids[order], sequences[order])

    def _take_steps(self, steps: Steps, slots: Ints, entry_type: type[Entry]) -> Journal:
        """Takes the common steps in bulk, and applies the full rules to the others, one by one."""
        journal, entries = Journal(), self._entries
        # A slot is the place of an id in the table of entries.
        remaining = FastPath(steps, slots, entries, journal, entry_type is Entry).take_steps()
        for step, kind, slot, payload in zip(
            remaining.tolist(),
            steps.kinds[remaining].tolist(),
            slots[remaining].tolist(),
            steps.python_payloads(remaining),
            strict=True,
        ):
            journal.step = step
            entry = entry_type(entries[slot], self._layout, journal)
            entries[slot] = take_step(entry, kind, payload)
        return journal

    def _save_pending(self) -> None:
        """Stages the events that are not yet joined, with their settings and their texts."""
        predictions, outcomes = self._pending_predictions, self._pending_outcomes
        for key, pending in [("predictions", predictions), ("outcomes", outcomes)]:
            stored = {
                "ids": pending.ids.tobytes(),
                "rows": pending.rows.tobytes(),
                # An appeal is an outcome that may only change an existing label.
                "amends": pending.is_appeal.tobytes(),
                "turns": pending.sequences.tobytes(),
            }
            self._keyspace.update(key, stored)
        pending_pass = self._interrupted_pass or self._current_pass
        self._keyspace.update("interrupted_pass", pending_pass if predictions or outcomes else None)

        columns = ["version", *map(slice_column, self._monitor.slices)]
        digests = {digest for column in columns for digest in predictions.rows[column].tolist()}
        names = self._pending_names
        self._keyspace.update("names", {digest: names[digest] for digest in digests & names.keys()})
        if self._id_texts:
            self._id_texts.save([*predictions.ids.tolist(), *outcomes.ids.tolist()])
        if self._input_keyspace:
            inputs = self._pending_inputs
            inputs = inputs and inputs.of_predictions(predictions.ids, predictions.rows)
            self._input_keyspace.update("pending", inputs and inputs.encode())
            self._input_keyspace.update("entries", self._monitor.features)

    def _load_pending_inputs(self) -> InputTable | None:
        """Reads back the pending predictions' inputs, and erases the features that were removed."""
        if not (keyspace := self._input_keyspace):
            return None
        monitor, stored = self._monitor, keyspace.get("pending")
        if not set(keyspace.get("entries", [])) <= set(monitor.features):
            keyspace.erase()  # The store's files may hold earlier values of the key too.
        entries = [*monitor.features, *monitor.slices, "version"]
        return stored and InputTable.decode(stored).keeping(lambda name: is_listed(name, entries))

    def _load_pending(self, key: str, dtype: np.dtype[np.void]) -> Arrivals:
        """Reads back one stream's pending events. Older state has no sequence numbers.

        `Layout.split` converts predictions that were saved before an edit of the config's `slices`.
        It leaves outcomes as they are.
        """
        stored = self._keyspace.get(key, {"ids": b"", "rows": b"", "amends": b""})
        is_appeal = np.frombuffer(stored["amends"], bool)
        no_sequences = np.zeros(len(is_appeal), np.int64).tobytes()
        return Arrivals(
            np.frombuffer(stored["ids"], "V16"),
            np.frombuffer(b"".join(self._layout.split(stored["rows"])), dtype),
            is_appeal,
            np.frombuffer(stored.get("turns", no_sequences), np.int64),
        )


class DryRun:
    """Foresees the fates of deferred events, by applying the rules to copies of their entries."""

    def __init__(self, entries: IdTable, entry_type: type[Entry], wait: int) -> None:
        self._entries, self._entry_type, self._wait = entries, entry_type, wait
        self._copies: dict[bytes, bytes] = {}  # By id, the entries as deferred events leave them.

    def fates(self, steps: Steps) -> list[EventFate] | None:
        """Returns the unusual fates of events that follow the ones already deferred.

        Returns None, and changes nothing, if part of an entry would expire before its event.
        """
        journal, layout, entry_type = Journal(), steps.layout, self._entry_type
        copies, slots = ChainMap({}, self._copies), self._entries.slots(steps.ids).tolist()
        for step, (id, now, kind, payload) in enumerate(steps.one_by_one()):
            journal.step = step
            held = copies.get(id, self._entries[slots[step]])
            if held and self._would_expire(held, layout, now):
                return None
            copies[id] = take_step(entry_type(held, layout, journal), kind, payload)
        self._copies |= copies.maps[0]
        predictions, _ = journal.predicted.in_order(layout.prediction)
        return list(unusual_fates(journal, steps, predictions))

    def clear(self) -> None:
        """Forgets the copies, once the join is about to process the deferred events themselves."""
        self._copies.clear()

    def _would_expire(self, held: bytes, layout: Layout, now: int) -> bool:
        entry = self._entry_type(held, layout, Journal())
        return take_step(entry, EXPIRE, now - self._wait) != held
