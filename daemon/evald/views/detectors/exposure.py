"""What counts are measured against, and its plain form: the pairs that came with them."""

from collections.abc import Iterator
from typing import Any, Protocol

from evald.times import NO_TIME
from evald.views.detectors.cadence import Pace
from evald.views.detectors.counters import Counters
from evald.views.detectors.coverage import Coverage
from evald.views.detectors.traffic import Traffic
from evald.views.facts import Bools, Paired, Predicted

# A scope is a part of the traffic that is tested on its own: a version's code, or one of these.
WHOLE = -1
PROMPT = -2  # the reports that come soonest


class Exposure(Protocol):
    @property
    def pace(self) -> Pace: ...

    @property
    def credit(self) -> float:
        """How far the bucket just closed is to be believed, from 0 to 1."""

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

    def __init__(self, counters: Counters, state: dict[str, Any]) -> None:
        self.credit = 1.0
        self._counters = counters
        self._by_version: dict[int, float] = state.get("by_version", {})
        self._coverage = Coverage(state.get("coverage", {}))

    def state(self) -> dict[str, Any]:
        return {"by_version": self._by_version, "coverage": self._coverage.state()}

    def add(
        self, predictions: Predicted, reports: Paired, origin: int
    ) -> Iterator[tuple[int, Paired, Bools]]:
        if len(predictions):
            self._coverage.history.add(predictions.now, predictions.weight)
        costly, costs = self._counters.costly(reports)
        if len(costly):
            added = reports.weight[costly] * (reports.sign[costly] > 0)
            self._coverage.add_costs(reports.date[costly] - reports.arrival[costly], added * costs)

        for code, rows in reports.grouped(reports.version):
            weight = float((rows.sign * rows.weight).sum())
            self._by_version[code] = self._by_version.get(code, 0) + weight
            # After a cold start, slow labels set in late and would look like a rise. So those for
            # the first third of the history teach, and are not evidence.
            seasoned = rows.arrival - origin >= (rows.date - origin) // 3
            yield code, rows, seasoned | (rows.arrival == NO_TIME)

    def close(self, traffic: Traffic, start: int, end: int) -> dict[int, float]:
        whole = max(sum(self._by_version.values()), 0)
        self.credit = self._coverage.close(whole, start, end)
        # If errors are reported sooner or later than the rest, the pairs of a version that is
        # coming or going are mostly errors. Its share of the predictions corrects for that.
        exposures = {WHOLE: whole} | {
            code: max(self._by_version.get(code, 0), share * whole)
            for code, share in traffic.close(end).items()
        }
        self._by_version = {}
        return exposures

    def learn(self, keep: float | None) -> None: ...
