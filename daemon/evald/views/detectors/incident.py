"""From the evidence of many counters to one incident, which opens only if the rise costs enough."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from evald.config.monitor import Monitor
from evald.times import NO_TIME
from evald.views.detectors.counters import Counters
from evald.views.detectors.cusum import Cusum
from evald.views.detectors.exposure import WHOLE
from evald.views.facts import Floats


class Rise(NamedTuple):
    scope: int
    cusum: Cusum
    excess: Floats  # what each counter's run costs beyond the usual, for a unit of exposure
    usual_cost: float


class Incident:
    def __init__(self, monitor: Monitor, counters: Counters, state: dict[str, Any]) -> None:
        self._config = monitor.alerts.spike
        # Reports of one attack keep coming for a whole `wait`, and are not to page a second time.
        reporting = (monitor.wait or 0) if monitor.default_label is not None else 0
        self._accept_after = max(self._config.accept_after, reporting)
        self._counters = counters
        self.since: int = state.get("since", NO_TIME)
        self.evidence: float = state.get("evidence", 0.0)
        # Only the counters that opened it keep it open: a rare layer would take days to drain.
        self._openers: list[int] = state.get("openers", [])

    def state(self) -> dict[str, Any]:
        return {"since": self.since, "evidence": self.evidence, "openers": self._openers}

    @property
    def is_open(self) -> bool:
        return self.since != NO_TIME

    def judge(self, cusums: dict[int, Cusum], now: int) -> None:
        overdue = self.is_open and now - self.since >= self._accept_after
        if overdue or not self.is_open:
            for cusum in cusums.values():
                cusum.accept(now if overdue else now - self._accept_after)

        rises = list(self._rises(cusums))
        if self.is_open and not any(map(self._persists, rises)):
            self.since, self.evidence, self._openers = NO_TIME, 0.0, []
            for cusum in cusums.values():
                cusum.restart()
            return
        families = (self._counters.cells, self._counters.layers)
        cases = [self._case(rise, family) for family in families for rise in rises]
        self.evidence = max((evidence for evidence, _ in cases), default=0.0)
        if self.evidence >= 1 and not self.is_open:
            self.since = now
            self._openers = next(openers for evidence, openers in cases if evidence >= 1)

    def cause(self, cusums: dict[int, Cusum]) -> tuple[int, int | None, float] | None:
        """The scope, the cell if one carries most of the rise, and the rise over the usual cost."""
        rises = [rise for rise in self._rises(cusums) if self._persists(rise)]
        if not rises:
            return None
        # A part of the traffic is blamed only if it is far worse than the whole.
        rise = max(rises, key=lambda rise: self._held(rise) * (2 if rise.scope == WHOLE else 1))
        excess = rise.excess * rise.cusum.raised
        cells = excess[self._counters.cells]
        total = float(max(cells.sum(), excess[self._counters.layers].sum()))
        return rise.scope, int(cells.argmax()) if cells.max() > total / 2 else None, total

    def _rises(self, cusums: dict[int, Cusum]) -> Iterator[Rise]:
        for scope, cusum in sorted(cusums.items()):
            if cusum.evidence.any():
                usual = self._counters.loss_rates(cusum.baseline(cusums[WHOLE].usual))
                excess = np.maximum(self._counters.loss_rates(cusum.run) - usual, 0)
                yield Rise(scope, cusum, excess, float(usual[self._counters.cells].sum()))

    def _case(self, rise: Rise, family: slice) -> tuple[float, list[int]]:
        """The most evidence that a set of counters all have, if together they cost enough."""
        evidence, excess = rise.cusum.evidence[family], rise.excess[family]
        order = np.lexsort((-excess, -evidence))
        needed = self._config.cost_rise * rise.usual_cost
        last = int(excess[order].cumsum().searchsorted(needed, side="right"))
        if last == len(order):
            return 0.0, []
        return float(evidence[order[last]]), (order[: last + 1] + family.start).tolist()

    def _held(self, rise: Rise) -> float:
        return float((rise.excess * rise.cusum.raised)[self._openers].sum())

    def _persists(self, rise: Rise) -> bool:
        return self._held(rise) > self._config.cost_rise * rise.usual_cost / 2
