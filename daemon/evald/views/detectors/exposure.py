"""What counts are measured against, and its plain form: the pairs that came with them."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from evald.times import NO_TIME
from evald.views.detectors.cadence import Pace
from evald.views.detectors.traffic import Traffic
from evald.views.facts import Bools, Paired, Predicted

# A scope is a part of the traffic that is tested on its own: a version's code, or one of these.
WHOLE = -1
PROMPT = -2  # the reports that come soonest


class Exposure(Protocol):
    @property
    def pace(self) -> Pace: ...

    def add(
        self, predictions: Predicted, reports: Paired, origin: int
    ) -> Iterator[tuple[int, Paired, Bools]]:
        """Gives the reports that each scope is to count, and which of them are evidence."""

    def close(self, traffic: Traffic, start: int, end: int) -> dict[int, float]:
        """The exposure of each scope that is to be tested. It closes the traffic's bucket too."""

    def learn(self, keep: float | None) -> None:
        """Follows `close`. With None, the bucket is under suspicion and teaches nothing."""

    def state(self) -> dict[str, Any]: ...


class PairExposure:
    """The weight of the pairs, raised where they are known not to be a fair sample."""

    pace = Pace()

    def __init__(self, classes: int, state: dict[str, Any]) -> None:
        self._by_version: dict[int, float] = state.get("by_version", {})
        self._by_class = state.get("by_class", np.zeros(classes))
        self._ever_by_class = state.get("ever_by_class", np.zeros(classes))

    def state(self) -> dict[str, Any]:
        return {
            "by_version": self._by_version,
            "by_class": self._by_class,
            "ever_by_class": self._ever_by_class,
        }

    def add(
        self, predictions: Predicted, reports: Paired, origin: int
    ) -> Iterator[tuple[int, Paired, Bools]]:
        for code, rows in reports.grouped(reports.version):
            by_class = np.bincount(rows.actual, rows.sign * rows.weight, len(self._by_class))
            self._by_class += by_class
            self._by_version[code] = self._by_version.get(code, 0) + float(by_class.sum())
            # After a cold start, slow labels set in late and would look like a rise. So those for
            # the first third of the history teach, and are not evidence.
            seasoned = rows.arrival - origin >= (rows.date - origin) // 3
            yield code, rows, seasoned | (rows.arrival == NO_TIME)

    def close(self, traffic: Traffic, start: int, end: int) -> dict[int, float]:
        whole = max(float(self._by_class.sum()), 0)
        if traffic.total and self._by_class[self._ever_by_class.argmax()] == 0:
            # The feed of the commonest class has stopped: count the pairs that it would have made.
            whole = max(whole, traffic.in_bucket * self._ever_by_class.sum() / traffic.total)
        # If errors are reported sooner or later than the rest, the pairs of a version that is
        # coming or going are mostly errors. Its share of the predictions corrects for that.
        exposures = {WHOLE: whole} | {
            code: max(self._by_version.get(code, 0), share * whole)
            for code, share in traffic.close(end).items()
        }
        self._ever_by_class += self._by_class
        self._by_version, self._by_class = {}, np.zeros_like(self._by_class)
        return exposures

    def learn(self, keep: float | None) -> None: ...
