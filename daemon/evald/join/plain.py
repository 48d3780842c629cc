"""The plain life of an id, for many ids at once: one prediction, one label, and their deadlines.

    nothing  ->  lone  ->  pair  ->  spent  ->  nothing

Each step here does just what join/entry.py would. An id that takes any other is left to that, for
the rest of the batch.
"""

import numpy as np

from evald.decode.columns import Rows
from evald.join.changes import Bools, Ints
from evald.join.journal import Journal
from evald.join.rows import HELD_OUTCOME, NO_OUTCOME, SPENT, Tag
from evald.join.steps import EXPIRE, LABEL, PREDICT, PREDICT_AND_LABEL, Steps
from evald.state.id_table import Bytes, IdTable
from evald.times import NO_TIME

LEAST_STEPS = 24  # fewer are quicker one by one
_ROUNDS = 4  # as many steps as a plain life has


class PlainSteps:
    """`slots` has the id of each step. Under `join: latest`, no label simply completes a pair."""

    def __init__(
        self, steps: Steps, slots: Ints, entries: IdTable, journal: Journal, takes_labels: bool
    ) -> None:
        self._steps, self._slots, self._entries, self._journal = steps, slots, entries, journal
        self._layout = steps.layout
        self._lone = self._layout.prediction.itemsize
        self._takes_labels = takes_labels

    def take(self) -> Ints:
        """Returns the steps that are left, in order. Each round takes the next step of every id."""
        moves = {
            PREDICT: self._predict,
            PREDICT_AND_LABEL: self._predict_and_label,
            EXPIRE: self._expire,
        } | ({LABEL: self._label} if self._takes_labels else {})
        is_taken = np.zeros(len(self._steps), bool)
        pending = np.arange(len(self._steps))
        next_of = np.empty(self._slots.max(initial=0) + 1, np.int32)
        for _ in range(_ROUNDS):
            if len(pending) < LEAST_STEPS:
                break
            slots = self._slots.take(pending)
            next_of[slots[::-1]] = pending[::-1]  # of repeated indexes, the last assignment stands
            nexts = next_of.take(slots)
            heads = pending[nexts == pending]
            kinds = self._steps.kinds.take(heads)
            for kind, move in moves.items():
                if len(steps := heads[kinds == kind]):
                    is_taken[steps] = move(steps, self._slots.take(steps))
            pending = pending[(nexts != pending) & is_taken.take(nexts)]
        return np.flatnonzero(~is_taken)

    def _predict(self, steps: Ints, slots: Ints) -> Bools:
        is_new = self._entries.sizes(slots) == 0
        rows = self._steps.loads(PREDICT, steps[is_new])
        self._entries.write(slots[is_new], _bytes(rows))
        self._journal.predicted.blocks.append((rows, steps[is_new]))
        return np.asarray(is_new)

    def _predict_and_label(self, steps: Ints, slots: Ints) -> Bools:
        is_new = self._entries.sizes(slots) == 0
        steps = steps[is_new]
        self._journal.predicted.blocks.append((self._steps.loads(PREDICT, steps), steps))
        self._pair(steps, slots[is_new], self._steps.loads(PREDICT_AND_LABEL, steps))
        return np.asarray(is_new)

    def _label(self, steps: Ints, slots: Ints) -> Bools:
        held = self._entries.read(slots)
        is_lone = self._is_lone(self._entries.sizes(slots), held)
        held[:, self._lone :] = _bytes(self._steps.loads(LABEL, steps))
        self._pair(steps[is_lone], slots[is_lone], _only(self._pairs(held), is_lone))
        return is_lone

    def _pair(self, steps: Ints, slots: Ints, pairs: Rows) -> None:
        self._entries.write(slots, _bytes(pairs))
        self._journal.paired.blocks.append((pairs, steps))
        self._journal.fates["outcomes", "paired"] += len(steps)

    def _expire(self, steps: Ints, slots: Ints) -> Bools:
        horizons = self._steps.loads(EXPIRE, steps)
        sizes, held = self._entries.sizes(slots), self._entries.read(slots)

        def is_due(rows: Rows) -> Bools:
            return np.asarray((rows["arrival"] > NO_TIME) & (rows["arrival"] <= horizons))

        label = held[:, : SPENT.itemsize].view(SPENT)[:, 0]
        is_spent = (sizes == SPENT.itemsize) & (label["tag"] == Tag.JUDGED)
        is_spent &= _has_labelled(label["outcome"])
        is_gone = is_spent & is_due(label["outcome"])

        pairs, is_lone = self._pairs(held), self._is_lone(sizes, held)
        is_pair = (sizes == pairs.itemsize) & (held[:, 0] == self._layout.number)
        is_pair &= _has_labelled(pairs["outcome"])
        held[is_lone, self._lone :] = np.frombuffer(NO_OUTCOME, np.uint8)
        ends = (is_lone | is_pair) & is_due(pairs["prediction"])
        self._journal.expired.blocks.append((_only(pairs, ends), steps[ends]))

        leaves_label = ends & is_pair & ~is_due(pairs["outcome"])
        self._entries.write(slots[leaves_label], _bytes(_spent(_only(pairs, leaves_label))))
        is_gone |= ends & ~leaves_label
        self._entries.write(slots[is_gone], np.empty((is_gone.sum(), 0), np.uint8))
        return np.asarray((sizes == 0) | is_lone | is_pair | is_spent)

    def _is_lone(self, sizes: Ints, held: Bytes) -> Bools:
        return np.asarray((sizes == self._lone) & (held[:, 0] == self._layout.number))

    def _pairs(self, held: Bytes) -> Rows:
        return held.view(self._layout.pair)[:, 0]


def _has_labelled(outcomes: Rows) -> Bools:
    return np.asarray((outcomes["tag"] == Tag.OUTCOME) & ~outcomes["waiting"])


def _spent(pairs: Rows) -> Rows:
    spent, prediction = np.empty(len(pairs), SPENT), pairs["prediction"]
    _bytes(spent)[:, : HELD_OUTCOME.itemsize] = _bytes(pairs)[:, -HELD_OUTCOME.itemsize :]
    spent["tag"], spent["version"] = Tag.JUDGED, prediction["version"]
    spent["time"] = prediction["arrival"] - prediction["age"]
    return spent


def _only(rows: Rows, wanted: Bools) -> Rows:
    return rows if wanted.all() else rows.take(np.flatnonzero(wanted))


def _bytes(rows: Rows) -> Bytes:
    return rows.view(np.uint8).reshape(len(rows), rows.itemsize)
