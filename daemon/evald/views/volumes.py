"""The predictions of each window: how many, what they expect to cost, and how many have labels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from evald.config import windows as config
from evald.config.monitor import Monitor
from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.views import catalog
from evald.views.agreement import Agreement
from evald.views.contradictions import against_decisions
from evald.views.facts import Facts, Paired, Sight
from evald.views.view import Setting
from evald.views.windows.grid import Grid
from evald.views.windows.grid_view import GridView
from metrics_core import Forecast, Pairs, forecast

_UNLABELLED = -1


class Volume:
    """Takes predictions, marked as unlabelled, and then their labels."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        decisions = len(monitor.all_decisions)
        self.made = np.zeros(decisions, np.int64)
        self.labelled = np.zeros(decisions, np.int64)
        self.forecast = Forecast(len(monitor.classes), decisions, monitor.positive_index)
        self.agreement = Agreement(monitor)

    @property
    def count(self) -> int:
        return int(self.made.sum())

    def add(self, rows: Paired) -> None:
        is_prediction = rows.actual == _UNLABELLED
        self.made += np.bincount(rows.decision[is_prediction], minlength=len(self.made))
        self.labelled += np.bincount(rows.decision[~is_prediction], minlength=len(self.made))
        if not is_prediction.any():
            return
        self.agreement.add(new := rows.where(is_prediction))
        if self._monitor.score_type == "probability":
            # A holdout's weight stands for the censored, which are here in person.
            weight = np.where(new.sight == Sight.HOLDOUT, 1.0, new.weight)
            self.forecast.add(Pairs(new.decision, new.decision, new.scores, weight, new.amount))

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


class Volumes(GridView[Volume]):
    def __init__(self, setting: Setting, shelf: Shelf) -> None:
        monitor = setting.monitor
        windows = [window for window in monitor.windows if window.pairs is None]
        super().__init__(Grid(windows, setting, lambda: Volume(monitor), shelf))
        self._setting = setting

    def apply(self, facts: Facts) -> None:
        made = Paired.unlabelled(facts.predictions)
        self.grid.apply(replace(made, actual=made.actual + _UNLABELLED), facts.clock)
        # A label counts where its prediction does.
        self.grid.apply(replace(facts.reports, date=facts.reports.arrival), facts.clock)

    def _read(self, window: config.Window, versions: list[int]) -> Iterator[Sample]:
        for version in versions:
            place = (self._setting.versions.name(version), window.name)
            volume = self.grid.at(version, window).total()
            for index, decision in enumerate(self._setting.monitor.all_decisions):
                made, labelled = volume.made[index], volume.labelled[index]
                yield catalog.PREDICTIONS.sample(made, *place, decision)
                if made:
                    yield catalog.LABEL_COVERAGE.sample(labelled / made, *place, decision)
            if reason := against_decisions(volume.agreement, self._setting.monitor):
                yield catalog.SCORES_CONTRADICTED.sample(1, *place, reason)
            predicted = forecast.predicted_cost(volume.forecast, self._setting.costs)
            yield from catalog.PREDICTED_COST.if_defined(predicted, *place)
