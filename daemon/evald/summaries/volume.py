"""The predictions of one bucket: how many, what they expect to cost, and how many have labels."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from evald.config.monitor import Monitor
from evald.join.changes import Paired
from evald.summaries.agreement import ScoreAgreement
from metrics_core import Forecast, Pairs

UNLABELLED = -1


class PredictionCounts:
    """Takes predictions, marked as unlabelled, and then their labels."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        decisions = len(monitor.all_decisions)
        self.made = np.zeros(decisions, np.int64)
        self.labelled = np.zeros(decisions, np.int64)
        self.forecast = Forecast(len(monitor.classes), decisions, monitor.positive_index)
        self.agreement = ScoreAgreement(monitor)

    @property
    def count(self) -> int:
        return int(self.made.sum())

    def add(self, rows: Paired) -> None:
        is_prediction = rows.actual == UNLABELLED
        self.made += np.bincount(rows.decision[is_prediction], minlength=len(self.made))
        self.labelled += np.bincount(rows.decision[~is_prediction], minlength=len(self.made))
        if not is_prediction.any():
            return
        self.agreement.add(new := rows.where(is_prediction))
        if self._monitor.score_type == "probability":
            self.forecast.add(
                Pairs(new.decision, new.decision, new.scores, new.own_weight, new.amount)
            )

    def take_back(self, rows: Paired) -> None:
        self.labelled -= np.bincount(rows.decision, minlength=len(self.made))

    def merge(self, *others: Self) -> Self:
        merged = type(self)(self._monitor)
        merged.made = sum((other.made for other in others), self.made.copy())
        merged.labelled = sum((other.labelled for other in others), self.labelled.copy())
        merged.forecast = self.forecast.merge(*(other.forecast for other in others))
        merged.agreement = self.agreement.merge(*(other.agreement for other in others))
        return merged

    def compact(self) -> None:
        pass

    def to_columns(self) -> Mapping[str, Any]:
        return {
            "made": self.made,
            "labelled": self.labelled,
            "forecast": self.forecast.to_columns(),
            "agreement": self.agreement.to_columns(),
        }

    def restore(self, columns: Mapping[str, Any]) -> None:
        self.made, self.labelled = columns["made"], columns["labelled"]
        self.forecast.restore(columns["forecast"])
        self.agreement.restore(columns["agreement"])
