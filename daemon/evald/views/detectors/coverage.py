"""Whether a bucket has its usual share of labels, and so how far it is to be believed.

Errors grow as a share of the pairs, with the model as before, if right answers stop being
labelled, or if traffic falls while errors are still reported for the busier past. Either way the
pairs are few beside the predictions that the bucket's errors would come from.
"""

import math
from typing import Any

import numpy as np

from evald.times import DAY
from evald.views.detectors.history import DELAYS, History, band_of
from evald.views.facts import Floats, Ints

_MEMORY = 2 * DAY
_FAIR = 0.85  # of the usual share, which leaves room for chance


class Coverage:
    def __init__(self, state: dict[str, Any]) -> None:
        self.history = History(**state.get("history", {}))
        self._open_cost: Floats = state.get("open_cost", np.zeros(len(DELAYS)))
        # These fade. Costs are by band of delay.
        self._cost: Floats = state.get("cost", np.zeros(len(DELAYS)))
        self._labels: float = state.get("labels", 0.0)
        self._predictions: float = state.get("predictions", 0.0)

    def state(self) -> dict[str, Any]:
        return {
            "history": vars(self.history),
            "open_cost": self._open_cost,
            "cost": self._cost,
            "labels": self._labels,
            "predictions": self._predictions,
        }

    def add_costs(self, delays: Ints, costs: Floats) -> None:
        self._open_cost += np.bincount(band_of(delays), costs, len(DELAYS))

    def close(self, labels: float, start: int, end: int) -> float:
        """The credit of a bucket with this weight of labels, from 0 to 1."""
        keep = math.exp((start - end) / _MEMORY)
        self._cost = self._cost * keep + self._open_cost
        self._open_cost = np.zeros(len(DELAYS))
        if not (total := self._cost.sum()):
            return 1
        predictions = float(self.history.volume(start, end) @ self._cost / total)
        due = _FAIR * predictions * self._labels / (self._predictions or math.inf)
        self._labels = self._labels * keep + labels
        self._predictions = self._predictions * keep + predictions
        return labels / due if labels < due else 1
