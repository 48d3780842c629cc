"""What the past teaches about labels and losses. Each part is worked out when first needed."""

from functools import cached_property

import numpy as np

from evald.config.monitor import Monitor
from evald.gauges.cohorts import hides_truth, read_cohorts
from evald.join.changes import Floats
from evald.summaries.history.history import History
from evald.summaries.history.scales import DELAY_EDGES
from evald.summaries.history.tables import LABELS, SCORES
from evald.times import DAY, NO_TIME, SECOND
from metrics_core import Cohorts, DelayCurves, Imputer
from metrics_core.cohorts import divided

_MATURED = 28 * DAY  # of predictions whose wait is over
_LONGEST_WAIT = 365 * DAY
_WAIT_OF_A_REPLAY = 120 * DAY
_TAIL = 3  # a large amount, in means, until larger ones have been seen


class Learned:
    def __init__(self, history: History, monitor: Monitor, clock: int) -> None:
        self._history, self._monitor, self._clock = history, monitor, clock
        reach = min(monitor.wait or _WAIT_OF_A_REPLAY, _LONGEST_WAIT) + _MATURED
        self._start = (clock - reach) // DAY * DAY

    @cached_property
    def delays(self) -> DelayCurves:
        wait = None if self._monitor.wait is None else self._monitor.wait / SECOND
        served = self._past.where("served", True)
        return DelayCurves(served, DELAY_EDGES / SECOND, wait, self._monitor.default_index)

    @cached_property
    def imputer(self) -> Imputer | None:
        if not self.delays.are_learned or hides_truth(self._past):
            return None
        return Imputer(self._past, self.delays)

    @cached_property
    def loss_sizes(self) -> Floats:
        """A large loss for each [class, decision]: Σ (weight × cost)² / Σ weight × cost."""
        costs = self._monitor.cost_matrix
        rows = self._history.buckets(LABELS, DAY, self._start, self._clock + 1)
        cell = (rows["actual"], rows["decision"])

        def by_cell(values: Floats) -> Floats:
            cells = np.ravel_multi_index(cell, costs.fixed.shape)
            sums = np.bincount(cells, values, costs.fixed.size).astype(np.float64)
            return sums.reshape(costs.fixed.shape)

        # An error's row holds one octave of amounts, so its mean stands for them all.
        each = np.abs(costs.fixed[cell] + costs.per_amount[cell] * divided(rows["wa"], rows["w"]))
        seen = divided(by_cell(rows["ww"] * each**2), by_cell(rows["w"] * each))
        w, wa, ww = (by_cell(rows[name]) for name in ("w", "wa", "ww"))
        amount = divided(wa.sum(axis=1), w.sum(axis=1), divided(wa.sum(), w.sum()))[:, None]
        weight = divided(ww.sum(axis=0), w.sum(axis=0), divided(ww.sum(), w.sum(), 1))
        likely = weight * (np.abs(costs.fixed) + _TAIL * np.abs(costs.per_amount * amount))
        return np.asarray(np.maximum(seen, likely))

    @cached_property
    def _past(self) -> Cohorts:
        first = self._history.first_instant(SCORES)
        start = max(self._start, self._clock if first is None else first, NO_TIME // 2)
        return read_cohorts(self._history, self._monitor, start, self._clock, self._clock)
