"""The share of recent outcomes that found no prediction, and the share that is excusable.

For one `wait` after a cold start, outcomes may be for predictions from before it. That share can
only fall, so until then the limit is halfway between the lowest share seen and 1.

SageMaker captures only a sample of the predictions, so there most outcomes find none. Unless
`max_orphans` is set, the limit is then passed when matches fall to a quarter of their usual share.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from evald.config.monitor import Monitor
from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.times import MINUTE, NO_TIME
from evald.views.detectors import catalog
from evald.views.detectors.cadence import Batches
from evald.views.facts import Facts, Ints

_LEAST_OUTCOMES = 100
_LEAST_MATCHES = 30  # to be expected of a sampled feed, so that losing most is beyond chance


@dataclass
class _State:
    # By minute, the outcomes and the orphans among them, while their predictions may yet come.
    pending: dict[int, dict[str, int]] = field(default_factory=dict)
    # The minutes that are past that, gathered until there are enough outcomes to judge.
    outcomes: int = 0
    orphans: int = 0
    first: int = NO_TIME
    last: int = NO_TIME

    ratio: float | None = None
    judged_from: int = NO_TIME
    lowest: float = 1
    origin: int = NO_TIME
    gap: int = NO_TIME
    labels: int = 0
    total_delay: float = 0
    # Of a sampled feed, while it was within its limit. They start at SageMaker's default share.
    usual_outcomes: int = 100
    usual_matches: int = 20


class Orphans:
    def __init__(self, monitor: Monitor, shelf: Shelf) -> None:
        self._monitor = monitor
        self._shelf = shelf
        self._state = _State(**shelf.get("state", {}))
        self._grace = monitor.alerts.orphan_after + (monitor.predictions.every or 0)
        self._batches = Batches.of(monitor)
        self._is_sampled = (
            monitor.predictions.format == "sagemaker"
            and "max_orphans" not in monitor.alerts.model_fields_set
        )

    def apply(self, facts: Facts) -> None:
        state, orphans, reports = self._state, facts.orphans, facts.reports
        outcomes = _timed(facts.outcomes)
        if state.origin == NO_TIME:
            starts = [*outcomes[:1], *_timed(facts.predictions.now)[:1]]
            state.origin = int(min(starts, default=NO_TIME))
        if len(outcomes):
            self._count("outcomes", outcomes, np.ones_like(outcomes))
        if len(orphans.now):
            in_time = (orphans.arrival != NO_TIME) & (orphans.now - self._grace <= orphans.arrival)
            self._count("orphans", orphans.arrival[in_time], orphans.sign[in_time])
        if len(reports):
            delays = (reports.date - reports.arrival)[reports.arrival != NO_TIME]
            state.labels += len(delays)
            state.total_delay += float(delays.sum(dtype=float))

    def advance(self, clock: int) -> None:
        state, settled = self._state, ((clock - self._grace) // MINUTE - 1) * MINUTE
        for minute in sorted(minute for minute in state.pending if minute <= settled):
            self._judge_if_due(minute - MINUTE)
            counts = state.pending.pop(minute)
            state.first = state.first if state.outcomes else minute
            state.last = minute
            state.outcomes += counts["outcomes"]
            state.orphans += counts["orphans"]
        self._judge_if_due(settled)

    def interrupt(self, clock: int) -> None:
        self._state.gap = clock

    def snapshot(self) -> Iterator[Sample]:
        if self._state.ratio is not None:
            yield catalog.ORPHAN_RATIO.sample(self._state.ratio)
            yield catalog.ORPHAN_LIMIT.sample(self._limit())

    def save(self) -> None:
        self._shelf.put("state", vars(self._state))

    def _count(self, what: str, arrivals: Ints, signs: Ints) -> None:
        minutes, which = np.unique(arrivals // MINUTE * MINUTE, return_inverse=True)
        for minute, count in zip(minutes.tolist(), np.bincount(which, signs).tolist(), strict=True):
            self._state.pending.setdefault(minute, {"outcomes": 0, "orphans": 0})[what] += int(
                count
            )

    def _judge_if_due(self, minute: int) -> None:
        """A batch is judged whole, as it may be sorted by the age of its predictions."""
        state, every = self._state, self._batches.every
        lull = every // 48 if self._batches.only else every
        least = max(_LEAST_OUTCOMES, _LEAST_MATCHES / self._usual_share if self._is_sampled else 0)
        if state.outcomes >= least and minute >= min(state.last + lull, state.first + every):
            state.ratio = min(max(state.orphans / state.outcomes, 0), 1)
            state.lowest = min(state.lowest, state.ratio)
            state.judged_from = state.first
            if (
                self._is_sampled
                and state.ratio < 1
                and (state.ratio <= self._limit() or self._is_cold)
            ):
                state.usual_outcomes += state.outcomes
                state.usual_matches += state.outcomes - state.orphans
            state.outcomes = state.orphans = 0

    @property
    def _usual_share(self) -> float:
        return self._state.usual_matches / self._state.usual_outcomes

    @property
    def _is_cold(self) -> bool:
        wait = self._monitor.wait
        return wait is None or self._state.judged_from < self._state.origin + wait

    def _limit(self) -> float:
        state, wait = self._state, self._monitor.wait
        # At most a quarter of all labels can take more than four times their mean delay.
        excused = 4 * state.total_delay / max(state.labels, 1)
        if state.judged_from <= state.gap + min(excused, wait or excused):
            return 1
        if self._is_sampled:
            return 1 - self._usual_share / 4
        return max(self._monitor.alerts.max_orphans, (1 + state.lowest) / 2 if self._is_cold else 0)


def _timed(times: Ints) -> Ints:
    return times[times.searchsorted(NO_TIME, side="right") :]
