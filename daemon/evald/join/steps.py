"""Predictions, outcomes and deadlines merged into one sequence."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evald.decode.columns import NO_LABEL, Rows
from evald.join.changes import Ints
from evald.join.entry import Entry
from evald.join.intake import DEADLINE_TURNS, Arrivals, with_own_labels
from evald.join.rows import Layout

PREDICT, PREDICT_AND_LABEL, LABEL, AMEND, EXPIRE = range(5)


class Steps:
    """In order of time. On a tie predictions go first, and a deadline last."""

    def __init__(
        self, predictions: Arrivals, outcomes: Arrivals, due: Rows, deadlines: Ints, layout: Layout
    ) -> None:
        self.layout = layout
        self._predictions, self._outcomes, self._due = predictions.rows, outcomes.rows, due
        now = np.concatenate([predictions.rows["arrival"], outcomes.rows["arrival"], deadlines])
        self._order = order = np.argsort(now, kind="stable")
        self.now = now.take(order)
        self.ids = np.concatenate([predictions.ids, outcomes.ids, due["id"]]).take(order)
        turns = [predictions.turns, outcomes.turns, due["turn"] + DEADLINE_TURNS]
        self.turns = np.concatenate(turns).take(order)
        kinds = np.full(len(now), EXPIRE, np.int8)
        made, told = len(predictions), len(outcomes)
        kinds[:made] = np.where(predictions.rows["label"] != NO_LABEL, PREDICT_AND_LABEL, PREDICT)
        kinds[made : made + told] = np.where(outcomes.amends, AMEND, LABEL)
        self.kinds = kinds.take(order)

    def __len__(self) -> int:
        return len(self.now)

    def loads(self, kind: int, steps: Ints) -> NDArray[Any]:
        """What steps of one kind bring: an event its row, a deadline the arrival that it is for."""
        places = self._order.take(steps)
        if kind == PREDICT:
            return self._predictions.take(places)
        if kind == PREDICT_AND_LABEL:
            return with_own_labels(self._predictions.take(places), self.layout)
        places -= len(self._predictions)
        if kind == EXPIRE:
            return self._due["arrival"][places - len(self._outcomes)]
        return self._outcomes.take(places)

    def plain_loads(self, steps: Ints) -> list[Any]:
        """The same for steps of any kinds, as bytes and integers."""
        kinds, loads = self.kinds.take(steps), np.empty(len(steps), object)
        for kind in set(kinds.tolist()):
            load = self.loads(kind, steps[kinds == kind])
            loads[kinds == kind] = load if kind == EXPIRE else load.view(f"V{load.itemsize}")
        listed: list[Any] = loads.tolist()
        return listed

    def each(self) -> Iterator[tuple[bytes, int, int, Any]]:
        """The id, the time, the kind and the plain load of every step."""
        loads = self.plain_loads(np.arange(len(self)))
        return zip(self.ids.tolist(), self.now.tolist(), self.kinds.tolist(), loads, strict=True)

    def are_outcomes(self) -> NDArray[np.bool_]:
        return np.asarray((self.kinds != PREDICT) & (self.kinds != EXPIRE))

    def identities(self, steps: Ints) -> Ints:
        """Half of each one's id."""
        return self.ids.view("<i8")[2 * steps]


def take_step(entry: Entry, kind: int, load: Any) -> bytes:
    """Returns what is held for the id after it."""
    if kind == EXPIRE:
        entry.expire(load)
    elif kind in (LABEL, AMEND):
        entry.label(load, is_appeal=kind == AMEND)
    else:
        entry.predict(load)
    return entry.pack()
