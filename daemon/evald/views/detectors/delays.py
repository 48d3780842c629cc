"""Exposure where only bad cases are reported: the reports that past predictions should bring.

For each band of delay it learns the reports per prediction. A band is used only once the history is
longer than its delays, and until then its reports are left out too. So a cold start, a new version
and a change in volume all move the exposure as they move the reports.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evald.times import DAY, NO_TIME
from evald.views.detectors.cadence import Pace
from evald.views.detectors.exposure import PROMPT, WHOLE
from evald.views.detectors.history import DELAYS, EDGES, History, band_of
from evald.views.detectors.rows import Rows
from evald.views.detectors.traffic import Traffic
from evald.views.facts import Bools, Paired, Predicted, Sight

_PROMPT_SHARE = 0.1
_REPORTS, _ERRORS, _PREDICTIONS = range(3)
_BANDS = Rows("reports", "errors", "predictions")


class DelayExposure:
    credit = 1.0  # a report that is lost raises no count

    def __init__(self, state: dict[str, Any]) -> None:
        self._origin: int = state.get("origin", NO_TIME)
        self._closed_at: int = state.get("closed_at", NO_TIME)
        self._open, self._learned = (
            _BANDS.stacked(state[name]) if state else np.zeros((3, len(DELAYS)))
            for name in ("open", "learned")
        )
        histories = state.get("histories", {WHOLE: {}})
        self._histories = {scope: History(**cells) for scope, cells in histories.items()}
        self._fit()

    def state(self) -> dict[str, Any]:
        return {
            "origin": self._origin,
            "closed_at": self._closed_at,
            "open": _BANDS.named(self._open),
            "learned": _BANDS.named(self._learned),
            "histories": {scope: vars(history) for scope, history in self._histories.items()},
        }

    def add(
        self, predictions: Predicted, reports: Paired, origin: int
    ) -> Iterator[tuple[int, Paired, Bools]]:
        self._origin = origin
        reportable = predictions.where(predictions.sight != Sight.CENSORED)
        if len(reportable):
            self._histories[WHOLE].add(reportable.now, reportable.weight)
        for code, made in reportable.grouped(reportable.version):
            self._histories.setdefault(code, History()).add(made.now, made.weight)

        # A prediction from before the origin is in no history.
        reports = reports.where(reports.arrival >= origin)
        bands = band_of(reports.date - reports.arrival)
        errors = reports.sign * (reports.actual != reports.decision)
        self._open[_REPORTS] += np.bincount(bands, reports.sign, len(DELAYS))
        self._open[_ERRORS] += np.bincount(bands, errors, len(DELAYS))
        known = reports.where(self._known[bands])
        prompt = reports.where(self._prompt[bands])
        for scope, rows in [*known.grouped(known.version), (PROMPT, prompt)]:
            yield scope, rows, np.ones(len(rows), bool)

    def close(self, traffic: Traffic, start: int, end: int) -> dict[int, float]:
        traffic.close(end)
        self._open[_PREDICTIONS] = volume = self._histories[WHOLE].volume(start, end)
        self._closed_at = end
        for code in self._histories.keys() - traffic.versions.keys() - {WHOLE}:
            del self._histories[code]
        rates = self._rates[_ERRORS]
        # A version is tested after its withdrawal too: most of its reports come only then.
        return {PROMPT: float(volume @ (rates * self._prompt))} | {
            scope: float(history.volume(start, end) @ rates)
            for scope, history in self._histories.items()
        }

    def learn(self, keep: float | None) -> None:
        if keep is not None:
            self._learned = self._learned * keep + self._open
        self._open = np.zeros_like(self._open)
        self._fit()

    def expected(self, start: int, end: int) -> tuple[float, float] | None:
        """The reports and the exposure of a period that ends now, once there is a ground for it."""
        if not self._known.any():
            return None
        reports, exposure = self._rates @ self._histories[WHOLE].volume(start, end)
        return float(reports), float(exposure)

    def _fit(self) -> None:
        predictions = self._learned[_PREDICTIONS]
        age = self._closed_at - self._origin
        self._known: Bools = (predictions > 0) & (1.25 * EDGES[1:] <= age)
        counts = np.maximum(self._learned[:_PREDICTIONS], 0)
        # One imagined error, so that a model that has never erred has an exposure too.
        counts[_ERRORS] += 1 / max(self._known.sum(), 1)
        self._rates = np.divide(counts, predictions, np.zeros_like(counts), where=self._known)

        # An attack shows in the quickest reports long before it shows in the total.
        running = self._rates[_ERRORS].cumsum()
        last = int(running.searchsorted(_PROMPT_SHARE * running[-1]))
        self._prompt: Bools = self._known & (np.arange(len(DELAYS)) <= last)
        # Reports that take days are judged by the day, which evens out office hours.
        self.pace = Pace(min(int(EDGES[last]) // 4, DAY), patient=True)
