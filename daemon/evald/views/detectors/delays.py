"""Exposure where only bad cases are reported: the reports that past predictions should bring.

For each band of delay it learns the reports per prediction. A band is used only once the history is
longer than its delays, and until then its reports are left out too. So a cold start, a new version
and a change in volume all move the exposure as they move the reports.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evald.times import DAY, MINUTE, NO_TIME
from evald.views.detectors.cadence import Pace
from evald.views.detectors.exposure import PROMPT, WHOLE
from evald.views.detectors.history import History
from evald.views.detectors.traffic import Traffic
from evald.views.facts import Bools, Floats, Paired, Predicted, Sight

_EDGES = np.append(0, MINUTE * 2 ** np.arange(0, 21, 1 / 8))  # up to four years
_DELAYS = (_EDGES[:-1] + _EDGES[1:]) / 2
_PROMPT_SHARE = 0.1
_REPORTS, _ERRORS, _PREDICTIONS = range(3)


class DelayExposure:
    def __init__(self, state: dict[str, Any]) -> None:
        self._origin: int = state.get("origin", NO_TIME)
        self._closed_at: int = state.get("closed_at", NO_TIME)
        self._open: Floats = state.get("open", np.zeros((3, len(_DELAYS))))
        self._learned: Floats = state.get("learned", np.zeros((3, len(_DELAYS))))
        histories = state.get("histories", {WHOLE: {}})
        self._histories = {scope: History(**cells) for scope, cells in histories.items()}
        self._fit()

    def state(self) -> dict[str, Any]:
        return {
            "origin": self._origin,
            "closed_at": self._closed_at,
            "open": self._open,
            "learned": self._learned,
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
        bands = _EDGES[1:-1].searchsorted(reports.date - reports.arrival, side="right")
        errors = reports.sign * (reports.actual != reports.decision)
        self._open[_REPORTS] += np.bincount(bands, reports.sign, len(_DELAYS))
        self._open[_ERRORS] += np.bincount(bands, errors, len(_DELAYS))
        known = reports.where(self._known[bands])
        prompt = reports.where(self._prompt[bands])
        for scope, rows in [*known.grouped(known.version), (PROMPT, prompt)]:
            yield scope, rows, np.ones(len(rows), bool)

    def close(self, traffic: Traffic, start: int, end: int) -> dict[int, float]:
        serving = [code for code in traffic.close(end) if code in self._histories]
        self._open[_PREDICTIONS] = volume = self._volume(WHOLE, start, end)
        self._closed_at = end
        for code in self._histories.keys() - traffic.versions.keys() - {WHOLE}:
            del self._histories[code]
        return {
            WHOLE: float(volume @ self._rates[_ERRORS]),
            PROMPT: float(volume @ (self._rates[_ERRORS] * self._prompt)),
        } | {code: float(self._volume(code, start, end) @ self._rates[_ERRORS]) for code in serving}

    def learn(self, keep: float | None) -> None:
        if keep is not None:
            self._learned = self._learned * keep + self._open
        self._open = np.zeros_like(self._open)
        self._fit()

    def expected(self, start: int, end: int) -> tuple[float, float] | None:
        """The reports and the exposure of a period that ends now, once there is a ground for it."""
        if not self._known.any():
            return None
        reports, exposure = self._rates @ self._volume(WHOLE, start, end)
        return float(reports), float(exposure)

    def _volume(self, scope: int, start: int, end: int) -> Floats:
        """For each band, the predictions whose reports with that delay fall in this period."""
        before, after = self._histories[scope].made_by(np.array([[start], [end]]) - _DELAYS, end)
        volume: Floats = np.maximum(after - before, 0)
        return volume

    def _fit(self) -> None:
        predictions = self._learned[_PREDICTIONS]
        age = self._closed_at - self._origin
        self._known: Bools = (predictions > 0) & (1.25 * _EDGES[1:] <= age)
        counts = np.maximum(self._learned[:_PREDICTIONS], 0)
        # One imagined error, so that a model that has never erred has an exposure too.
        counts[_ERRORS] += 1 / max(self._known.sum(), 1)
        self._rates = np.divide(counts, predictions, np.zeros_like(counts), where=self._known)

        # An attack shows in the quickest reports long before it shows in the total.
        running = self._rates[_ERRORS].cumsum()
        last = int(running.searchsorted(_PROMPT_SHARE * running[-1]))
        self._prompt: Bools = self._known & (np.arange(len(_DELAYS)) <= last)
        # Reports that take days are judged by the day, which evens out office hours.
        self.pace = Pace(min(int(_EDGES[last]) // 4, DAY), patient=True)
