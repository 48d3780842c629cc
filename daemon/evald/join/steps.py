"""Predictions, outcomes and deadlines merged into one sequence, and its journal read back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evald.decode.columns import Rows
from evald.join.changes import Changes, Journal, Orphans, Pairings
from evald.join.intake import Arrivals
from evald.join.rows import Layout

PREDICT, LABEL, AMEND, EXPIRE = range(4)


class Steps:
    """In order of time. On a tie predictions go first, and a deadline last."""

    def __init__(
        self, predictions: Arrivals, outcomes: Arrivals, due: Rows, deadlines: NDArray[np.int64]
    ) -> None:
        now = np.concatenate([predictions.rows["arrival"], outcomes.rows["arrival"], deadlines])
        order = np.argsort(now, kind="stable")
        self._now = now[order]
        self._ids = np.concatenate([predictions.ids, outcomes.ids, due["id"]])[order]
        self._kinds = np.concatenate(
            [
                np.full(len(predictions), PREDICT),
                np.where(outcomes.amends, AMEND, LABEL),
                np.full(len(due), EXPIRE),
            ]
        )[order]
        self.kinds: list[int] = self._kinds.tolist()
        # An event brings its row; a deadline, the arrival that it belongs to.
        self.loads: list[Any] = np.concatenate(
            [_as_bytes(predictions.rows), _as_bytes(outcomes.rows), due["arrival"].astype(object)]
        )[order].tolist()

    def keys(self, prefix: bytes) -> list[bytes]:
        keys = np.empty(len(self._ids), [("prefix", f"S{len(prefix)}"), ("id", "V16")])
        keys["prefix"], keys["id"] = prefix, self._ids
        listed: list[bytes] = _as_bytes(keys).tolist()
        return listed

    def changes(self, journal: Journal, layout: Layout, clock: int) -> Changes:
        is_news = (self._kinds == LABEL) | (self._kinds == AMEND)
        is_news[journal.dismissed_steps] = False
        steps, arrivals, signs = np.array(journal.orphans, np.int64).reshape(-1, 3).T
        return Changes(
            clock=clock,
            predicted=np.frombuffer(b"".join(journal.predicted), layout.prediction),
            paired=self._pairings(journal.paired, journal.paired_steps, layout),
            expired=self._pairings(journal.expired, journal.expired_steps, layout),
            outcomes=self._now[is_news],
            orphans=Orphans(self._now[steps], arrivals, signs),
            fates=journal.fates,
        )

    def _pairings(self, rows: list[bytes], signed_steps: list[int], layout: Layout) -> Pairings:
        signed = np.array(signed_steps, np.int64)
        steps = np.maximum(signed, ~signed)
        return Pairings(
            now=self._now[steps],
            identity=self._ids.view("<i8")[2 * steps],
            sign=np.where(signed < 0, -1, 1),
            rows=np.frombuffer(b"".join(rows), layout.pair),
        )


def _as_bytes(rows: Rows) -> NDArray[np.object_]:
    return rows.view(f"V{rows.itemsize}").astype(object)
