"""Joins predictions with outcomes by id. join/entry.py has the rules.

Any split of the same events into batches gives the same changes in the same order.
"""

from collections.abc import Iterator
from itertools import filterfalse

import numpy as np

from evald.config.monitor import Monitor
from evald.decode.columns import Events, Rows
from evald.join.changes import Changes, Journal
from evald.join.entry import Entry
from evald.join.expiry import ExpiryQueue
from evald.join.intake import Arrivals, Intake
from evald.join.rows import HELD_OUTCOME, Layout
from evald.join.steps import AMEND, LABEL, PREDICT, Steps
from evald.state.shelf import Shelf
from evald.times import NO_TIME

# A leap of the clock can end millions of waits. It is taken in strides of this many.
STRIDE = 20_000

_FOR_EVER = 2**61


class Join:
    def __init__(self, monitor: Monitor, shelf: Shelf) -> None:
        self._shelf = shelf
        self._entries = shelf.under("id")
        self._wait = monitor.wait or _FOR_EVER
        self._layout = Layout(monitor, shelf)
        self._queue = ExpiryQueue(shelf.under("expiry"))
        self.intake = Intake(monitor, self._layout, shelf)
        self.clock: int = shelf.get("clock", NO_TIME)  # up to which events have been taken in
        self._reached: int = shelf.get("reached", NO_TIME)  # behind it only between strides
        self._predictions = self._load("predictions", self._layout.prediction)
        self._outcomes = self._load("outcomes", HELD_OUTCOME)

    def apply(self, events: Events, clock: int) -> Iterator[Changes]:
        """One batch of changes for each stride. State may be saved after any of them."""
        earliest, self.clock = self.clock, max(self.clock, clock)
        if len(events.predictions):
            self._predictions += self.intake.predictions(events, earliest, self.clock)
        if len(events.outcomes):
            self._outcomes += self.intake.outcomes(events, earliest, self.clock)
        while (due := self._due(self.clock, STRIDE)).size or self._predictions or self._outcomes:
            until = int(due["arrival"][-1]) + self._wait if len(due) == STRIDE else self.clock
            yield self._stride(max(until, self._reached))
        self._reached = self.clock

    def save(self) -> None:
        self._shelf.put("clock", self.clock)
        self._shelf.put("reached", self._reached)
        for name, ahead in [("predictions", self._predictions), ("outcomes", self._outcomes)]:
            self._shelf.put(name, {key: column.tobytes() for key, column in vars(ahead).items()})
        self._queue.save()
        self.intake.save()

    def _stride(self, until: int) -> Changes:
        predictions, self._predictions = self._predictions.split(until)
        outcomes, self._outcomes = self._outcomes.split(until)
        self._start_waits(predictions, outcomes)
        due = self._due(min(until + 1, self.clock), STRIDE + len(predictions) + len(outcomes))
        self._queue.drop(len(due))
        # A shortened `wait` leaves deadlines in the past: they fall now.
        deadlines = np.maximum(due["arrival"] + self._wait, self._reached)
        self._reached = until
        steps = Steps(predictions, outcomes, due, deadlines)
        return steps.changes(self._take(steps), self._layout, until)

    def _due(self, clock: int, most: int) -> Rows:
        return self._queue.peek(clock - self._wait, most)

    def _start_waits(self, predictions: Arrivals, outcomes: Arrivals) -> None:
        if self._wait == _FOR_EVER:
            return
        arrivals = np.concatenate([predictions.rows["arrival"], outcomes.rows["arrival"]])
        order = np.argsort(arrivals, kind="stable")
        order = order[arrivals[order] != NO_TIME]
        self._queue.push(arrivals[order], np.concatenate([predictions.ids, outcomes.ids])[order])

    def _take(self, steps: Steps) -> Journal:
        keys = steps.keys(self._entries.prefix)
        entries = self._fetch(keys)
        journal = Journal()
        row_size = self._layout.prediction.itemsize
        first_labels = 0
        for step, (kind, key, load) in enumerate(zip(steps.kinds, keys, steps.loads, strict=True)):
            stored = entries.get(key) or b""
            # Nearly all steps are one of these two, which do as Entry would without building one.
            if kind == PREDICT and not stored:
                entries[key] = load
                journal.predicted.append(load)
            elif kind == LABEL and len(stored) == row_size:
                entries[key] = pair = stored + load
                journal.paired.append(pair)
                journal.paired_steps.append(step)
                first_labels += 1
            else:
                journal.step = step
                entry = Entry(stored, row_size, journal)
                if kind == PREDICT:
                    entry.predict(load)
                elif kind == LABEL:
                    entry.label(load)
                elif kind == AMEND:
                    entry.amend(load)
                else:
                    entry.expire(load)
                entries[key] = entry.pack()
        journal.fates["outcomes", "paired"] += first_labels
        return journal

    def _fetch(self, keys: list[bytes]) -> dict[bytes, bytes | None]:
        """The staged writes are the join's cache: an id is written once for each checkpoint."""
        staged = self._entries.staged
        found = self._entries.store.find(filterfalse(staged.__contains__, keys))
        if self._layout.has_changed:
            found = {key: self._layout.upgrade(stored) for key, stored in found.items()}
        staged.update(found)
        return staged

    def _load(self, name: str, dtype: np.dtype[np.void]) -> Arrivals:
        """Events that a checkpoint between two strides left to be applied."""
        saved = self._shelf.get(name, {"ids": b"", "rows": b"", "amends": b""})
        rows = saved["rows"] if dtype == HELD_OUTCOME else self._layout.upgrade(saved["rows"])
        return Arrivals(
            np.frombuffer(saved["ids"], "V16"),
            np.frombuffer(rows, dtype),
            np.frombuffer(saved["amends"], bool),
        )
