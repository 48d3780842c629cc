"""Predictions, outcomes and deadlines merged into one sequence."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evald.decode.columns import NO_LABEL, Rows
from evald.join.intake import Arrivals, with_own_labels
from evald.join.rows import Layout

PREDICT, PREDICT_AND_LABEL, LABEL, AMEND, EXPIRE = range(5)


class Steps:
    """In order of time. On a tie predictions go first, and a deadline last."""

    def __init__(
        self,
        predictions: Arrivals,
        outcomes: Arrivals,
        due: Rows,
        deadlines: NDArray[np.int64],
        layout: Layout,
    ) -> None:
        self.layout = layout
        is_labelled = predictions.rows["label"] != NO_LABEL
        predicted = _as_bytes(predictions.rows)
        if is_labelled.any():
            predicted[is_labelled] = _as_bytes(
                with_own_labels(predictions.rows[is_labelled], layout)
            )
        now = np.concatenate([predictions.rows["arrival"], outcomes.rows["arrival"], deadlines])
        order = np.argsort(now, kind="stable")
        self.now = now[order]
        self._ids = np.concatenate([predictions.ids, outcomes.ids, due["id"]])[order]
        self._kinds = np.concatenate(
            [
                np.where(is_labelled, PREDICT_AND_LABEL, PREDICT),
                np.where(outcomes.amends, AMEND, LABEL),
                np.full(len(due), EXPIRE),
            ]
        )[order]
        self.kinds: list[int] = self._kinds.tolist()
        # An event brings its rows; a deadline, the arrival that it belongs to.
        self.loads: list[Any] = np.concatenate(
            [predicted, _as_bytes(outcomes.rows), due["arrival"].astype(object)]
        )[order].tolist()

    def keys(self, prefix: bytes) -> list[bytes]:
        keys = np.empty(len(self._ids), [("prefix", f"S{len(prefix)}"), ("id", "V16")])
        keys["prefix"], keys["id"] = prefix, self._ids
        listed: list[bytes] = _as_bytes(keys).tolist()
        return listed

    def are_outcomes(self) -> NDArray[np.bool_]:
        return np.asarray((self._kinds != PREDICT) & (self._kinds != EXPIRE))

    def ids(self, steps: NDArray[np.int64]) -> list[bytes]:
        listed: list[bytes] = self._ids[steps].tolist()
        return listed

    def identities(self, steps: NDArray[np.int64]) -> NDArray[np.int64]:
        """Half of each one's id."""
        return self._ids.view("<i8")[2 * steps]


def _as_bytes(rows: Rows) -> NDArray[np.object_]:
    return rows.view(f"V{rows.itemsize}").astype(object)
