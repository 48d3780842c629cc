"""How the scores lie beside the decisions that came with them. It needs no labels.

Two classes keep a histogram of the score for each of the two decisions. More keep, for each class,
how often it was decided, how often it had the top score, and how often both.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from evald.config.monitor import Monitor
from evald.join.changes import Predicted
from evald.summaries.history.scales import SCORE_BINS, score_bins, spread


class ScoreAgreement:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        is_binary = monitor.positive_index is not None
        self.counts = np.zeros((2, SCORE_BINS) if is_binary else (3, len(monitor.classes)), int)
        self.stated = 0  # predictions that gave their decision
        self.on_trust = 0  # those that gave only a list, whose order names the classes

    def add(self, rows: Predicted, sign: int = 1) -> None:
        self.on_trust += sign * int(np.count_nonzero(rows.implied & rows.positional))
        if rows.implied.all():
            return
        self.stated += sign * int(np.count_nonzero(~rows.implied))
        monitor, width = self._monitor, self.counts.shape[1]
        usable = ~rows.implied & (rows.decision < len(monitor.classes))
        usable &= ~np.isnan(rows.scores[:, 0])
        decision, scores = rows.decision[usable], rows.scores[usable]
        if monitor.positive_index is None:
            top = scores.argmax(axis=1)
            parts = [decision, top, top[top == decision]]
        else:
            bins, is_positive = (
                score_bins(spread(scores[:, 0], monitor)),
                decision == monitor.positive_index,
            )
            parts = [bins[~is_positive], bins[is_positive]]
        self.counts += sign * np.array([np.bincount(part, minlength=width) for part in parts])

    def merge(self, *others: Self) -> Self:
        merged = type(self)(self._monitor)
        for part in (self, *others):
            merged.counts += part.counts
            merged.stated += part.stated
            merged.on_trust += part.on_trust
        return merged

    def to_columns(self) -> Mapping[str, Any]:
        return {"counts": self.counts.tolist(), "stated": self.stated, "on_trust": self.on_trust}

    def restore(self, columns: Mapping[str, Any]) -> None:
        self.counts[:] = columns["counts"]
        self.stated, self.on_trust = columns["stated"], columns["on_trust"]
