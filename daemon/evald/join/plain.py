"""The plain life of an id, for many ids at once: one prediction, one label, and their deadlines.

    nothing  ->  lone  ->  pair  ->  spent  ->  nothing

Other versions may score it too before its label comes, though their deadlines are not plain. Each
step here does just what join/entry.py would. An id that takes any other is left to that, for the
rest of the batch.
"""

from collections.abc import Iterator

import numpy as np

from evald import limits
from evald.decode.columns import Rows, only_rows
from evald.join.changes import Bools, Ints
from evald.join.journal import Journal
from evald.join.rows import HELD_OUTCOME, NO_OUTCOME, SERVED, SPENT, Tag
from evald.join.steps import EXPIRE, LABEL, PREDICT, PREDICT_AND_LABEL, Steps
from evald.state.id_table import Bytes, IdTable
from evald.times import NO_TIME

LEAST_STEPS = 24  # fewer are quicker one by one
_ROUNDS = 4  # as many steps as a plain life has


class PlainSteps:
    """`slots` has the id of each step. `is_exact` if the rules are those of a plain Entry."""

    def __init__(
        self, steps: Steps, slots: Ints, entries: IdTable, journal: Journal, is_exact: bool
    ) -> None:
        self._steps, self._slots, self._entries, self._journal = steps, slots, entries, journal
        self._layout = steps.layout
        self._lone = self._layout.prediction.itemsize
        self._is_exact = is_exact

    def take(self) -> Ints:
        """Returns the steps that are left, in order. Each round takes the next step of every id."""
        moves = {
            PREDICT: self._predict,
            PREDICT_AND_LABEL: self._predict_and_label,
            EXPIRE: self._expire,
        } | ({LABEL: self._label} if self._is_exact else {})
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
        is_taken: Bools = self._entries.sizes(slots) == 0
        rows = self._steps.loads(PREDICT, steps[is_taken])
        self._entries.write(slots[is_taken], _bytes(rows))
        self._journal.predicted.blocks.append((rows, steps[is_taken]))
        for places, held in self._unlabelled(slots, ~is_taken & self._is_exact):
            rows = self._steps.loads(PREDICT, steps[places])
            is_new = (held["version"] != rows["version"][:, None]).all(axis=1)
            is_new &= held.shape[1] < limits.VERSIONS_OF_ONE_ID
            places, scored = (
                places[is_new],
                _with_another(only_rows(held, is_new), only_rows(rows, is_new)),
            )
            self._entries.write(slots[places], scored.reshape(-1, scored.shape[1] * self._lone))
            newest = np.ascontiguousarray(scored[:, -1]).view(self._layout.prediction)[:, 0]
            self._journal.predicted.blocks.append((newest, steps[places]))
            is_taken[places] = True
        return is_taken

    def _predict_and_label(self, steps: Ints, slots: Ints) -> Bools:
        is_new: Bools = self._entries.sizes(slots) == 0
        steps, pairs = steps[is_new], self._steps.loads(PREDICT_AND_LABEL, steps[is_new])
        self._entries.write(slots[is_new], _bytes(pairs))
        self._journal.predicted.blocks.append((self._steps.loads(PREDICT, steps), steps))
        self._journal.paired.blocks.append((pairs, steps))
        self._journal.fates["outcomes", "paired"] += len(steps)
        return is_new

    def _label(self, steps: Ints, slots: Ints) -> Bools:
        is_taken = np.zeros(len(steps), bool)
        for places, held in self._unlabelled(slots, ~is_taken):
            (count, versions), lone = held.shape, self._lone
            outcomes = _bytes(self._steps.loads(LABEL, steps[places]))
            entries = pairs = np.hstack([held.view(np.uint8), outcomes])
            if versions > 1:
                each = held.view(np.uint8).reshape(-1, lone)
                pairs = np.hstack([each, outcomes.repeat(versions, axis=0)])
            self._entries.write(slots[places], entries)
            self._journal.paired.blocks.append((self._pairs(pairs), steps[places].repeat(versions)))
            self._journal.fates["outcomes", "paired"] += count
            is_taken[places] = True
        return is_taken

    def _unlabelled(self, slots: Ints, wanted: Bools) -> Iterator[tuple[Ints, Rows]]:
        """Those that hold only predictions, by how many: their places, and a row of them each."""
        versions, rest = np.divmod(self._entries.sizes(slots), self._lone)
        versions *= wanted & (rest == 0)
        for count in np.flatnonzero(np.bincount(versions)[1:]).tolist():
            places = np.flatnonzero(versions == count + 1)
            held = self._entries.read_whole(slots[places]).view(self._layout.prediction)
            if (is_plain := (held["layout"] == self._layout.number).all(axis=1)).any():
                yield places[is_plain], only_rows(held, is_plain)

    def _expire(self, steps: Ints, slots: Ints) -> Bools:
        horizons = self._steps.loads(EXPIRE, steps)
        sizes, held = self._entries.sizes(slots), self._entries.read(slots)

        def is_due(rows: Rows) -> Bools:
            return np.asarray((rows["arrival"] > NO_TIME) & (rows["arrival"] <= horizons))

        label = held[:, : SPENT.itemsize].view(SPENT)[:, 0]
        is_spent = (sizes == SPENT.itemsize) & (label["tag"] == Tag.JUDGED)
        is_spent &= _has_labelled(label["outcome"])
        is_gone = is_spent & is_due(label["outcome"])

        pairs, is_current = self._pairs(held), held[:, 0] == self._layout.number
        is_lone = is_current & (sizes == self._lone)
        is_pair = is_current & (sizes == pairs.itemsize) & _has_labelled(pairs["outcome"])
        held[is_lone, self._lone :] = np.frombuffer(NO_OUTCOME, np.uint8)
        ends = (is_lone | is_pair) & is_due(pairs["prediction"])
        self._journal.expired.blocks.append((only_rows(pairs, ends), steps[ends]))

        leaves_label = ends & is_pair & ~is_due(pairs["outcome"])
        self._entries.write(slots[leaves_label], _bytes(_spent(only_rows(pairs, leaves_label))))
        is_gone |= ends & ~leaves_label
        self._entries.write(slots[is_gone], np.empty((is_gone.sum(), 0), np.uint8))
        return np.asarray((sizes == 0) | is_lone | is_pair | is_spent)

    def _pairs(self, held: Bytes) -> Rows:
        return held.view(self._layout.pair)[:, 0]


def _has_labelled(outcomes: Rows) -> Bools:
    return np.asarray((outcomes["tag"] == Tag.OUTCOME) & ~outcomes["waiting"])


def _with_another(held: Rows, rows: Rows) -> Bytes:
    """By id, version and byte. All learn what was really done with the id."""
    scored = np.hstack([held.view(np.uint8), _bytes(rows)])
    scored = scored.reshape(len(rows), held.shape[1] + 1, rows.itemsize)
    knows_better = rows["served"]["rank"] > held["served"]["rank"][:, 0]
    served = np.where(knows_better[:, None], scored[:, -1, SERVED], scored[:, 0, SERVED])
    scored[:, :, SERVED] = served[:, None]
    return scored


def _spent(pairs: Rows) -> Rows:
    spent, prediction = np.empty(len(pairs), SPENT), pairs["prediction"]
    _bytes(spent)[:, : HELD_OUTCOME.itemsize] = _bytes(pairs)[:, -HELD_OUTCOME.itemsize :]
    spent["tag"], spent["version"] = Tag.JUDGED, prediction["version"]
    spent["time"] = prediction["arrival"] - prediction["age"]
    return spent


def _bytes(rows: Rows) -> Bytes:
    return rows.view(np.uint8).reshape(len(rows), rows.itemsize)
