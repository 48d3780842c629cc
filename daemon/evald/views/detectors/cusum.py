"""Page's CUSUM, for all the counters of one part of the traffic at once.

A counter's evidence is the number of its events beyond `ratio` times the usual, summed since that
sum was last 0, as a share of a limit. The buckets since then are its *run*. A run joins the usual
only once the evidence is back at 0 without having reached 1, so an incident teaches nothing.

A second sum watches for a collapse. It may be the labels that stopped and not the errors, and their
return must not look like a rise, so a counter that has collapsed teaches little.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evald.times import DAY
from evald.views.detectors.counters import EXPOSURE, SPREAD, SQUARE, TALLY, TESTED, WEIGHT
from evald.views.facts import Bools, Floats, Ints

NEVER = np.iinfo(np.int64).max

_LEAST_LIMIT = 10  # events
_LIMIT_PER_LOG = 1.15  # the limit grows with the log of a month's events, as the chances to err do
_UNSEEN = 8  # events added to the usual, so that a short history errs towards silence
_CEILING = 1.25  # so that a long incident takes no longer to resolve than a short one
_HYSTERESIS = 0.85
_SETTLED = 50  # events after which a version's own history counts
_RECENT = 200  # events that the run of a raised counter remembers
_PLAIN_SPREAD = 1.3  # chance explains this much
_LARGEST_BURST = 20  # events; so one odd bucket cannot dull the test for long
_COLLAPSE = 4  # the usual rate over this
_COLLAPSED_WEIGHT = 0.1
_TINY = 1e-30


@dataclass
class Cusum:
    usual: Floats  # a tally
    run: Floats  # a tally
    evidence: Floats
    raised_at: Ints  # NEVER unless the evidence has reached 1 in this run
    shortfall: Floats  # events lacking even from a collapsed rate
    surplus: Floats  # of the last bucket, over the usual

    @classmethod
    def new(cls, empty: Floats) -> "Cusum":
        size = empty.shape[1]
        evidence, shortfall, surplus = np.zeros((3, size))
        return cls(empty.copy(), empty.copy(), evidence, np.full(size, NEVER), shortfall, surplus)

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Cusum":
        tallies: dict[str, Any] = {name: TALLY.stacked(state[name]) for name in ("usual", "run")}
        return cls(**state | tallies)

    def state(self) -> dict[str, Any]:
        return vars(self) | {"usual": TALLY.named(self.usual), "run": TALLY.named(self.run)}

    @property
    def raised(self) -> Bools:
        return self.raised_at < NEVER

    def baseline(self, shared: Floats) -> Floats:
        """The monitor's usual, except where this part has long been known to run higher."""
        if self.usual is shared:
            return shared
        settled = self.usual[WEIGHT] > _SETTLED * _event_size(self.usual)
        higher = self.usual[WEIGHT] * shared[EXPOSURE] > shared[WEIGHT] * self.usual[EXPOSURE]
        return np.where(settled & higher, self.usual, shared)

    def test(self, bucket: Floats, baseline: Floats, ratio: float, start: int, end: int) -> None:
        self.run += bucket
        size = np.maximum(_event_size(baseline), _event_size(self.run))
        share = bucket[EXPOSURE] / np.maximum(baseline[EXPOSURE], _TINY)
        self._measure_spread(bucket, baseline[WEIGHT] * share, size)
        size *= _burst(baseline)
        seen = np.maximum(baseline[WEIGHT], 0) / size
        expected = (seen + np.sqrt(seen) + _UNSEEN) * share
        lacking = seen * share / _COLLAPSE - bucket[WEIGHT] / size
        self.shortfall = np.minimum(np.maximum(self.shortfall + lacking, 0), 2 * _LEAST_LIMIT)
        allowed = ratio * expected
        raised = self.raised
        if raised.any():
            # A cell that is normally empty would never drain, so the run's own pace counts too.
            pace = self.run[WEIGHT] / size / np.maximum(self.run[EXPOSURE], _TINY)
            draining = np.maximum(_HYSTERESIS * allowed, pace * bucket[EXPOSURE] / 4)
            allowed = np.where(raised, draining, allowed)
            self.run *= np.where(raised, _RECENT / np.maximum(_events(self.run), _RECENT), 1)

        monthly = expected * (30 * DAY / (end - start))
        limit = np.maximum(_LIMIT_PER_LOG * np.log1p(monthly), _LEAST_LIMIT)
        evidence = self.evidence + (bucket[TESTED] / size - allowed) / limit
        self.evidence = np.minimum(np.maximum(evidence, 0), _CEILING) * (baseline[EXPOSURE] > 0)
        self.raised_at[(self.evidence >= 1) & ~raised] = end

    def learn(self, keep: float) -> None:
        """Adds the runs that came to nothing to the usual, of which a share `keep` stays."""
        calm = (self.evidence == 0) & ~self.raised
        weight = np.where(self.shortfall < _LEAST_LIMIT, 1, _COLLAPSED_WEIGHT)
        np.copyto(self.usual, self.usual * keep + self.run * weight, where=calm)

    def accept(self, raised_by: int) -> None:
        """Where a counter has been raised since then, takes its present rate as the usual."""
        lasting = self.raised_at <= raised_by
        if lasting.any():
            run = self.run[:, lasting]
            self.usual[:, lasting] = run * _RECENT / np.maximum(_events(run), 1)
            self.restart(lasting)

    def restart(self, counters: Bools | slice = slice(None)) -> None:
        self.run[:, counters] = 0
        self.evidence[counters] = 0
        self.raised_at[counters] = NEVER

    def forget(self, counters: slice) -> None:
        self.usual[:, counters] = 0
        self.restart(counters)

    def _measure_spread(self, bucket: Floats, expected: Floats, size: Floats) -> None:
        """By successive differences, so that a slow change is not taken for noise."""
        surplus = np.where(expected > 0, bucket[WEIGHT] - expected, 0)
        most = _LARGEST_BURST * (bucket[SQUARE] + size**2)
        self.run[SPREAD] += np.minimum((surplus - self.surplus) ** 2 / 2, most)
        self.surplus = surplus


def _event_size(tally: Floats) -> Floats:
    """Variance over mean. Weights divided by this vary as a count of plain events does."""
    size: Floats = tally[SQUARE] * (tally[WEIGHT] > 0) / np.maximum(tally[WEIGHT], _TINY)
    return np.maximum(size, _TINY)


def _burst(tally: Floats) -> Floats:
    """How many events tend to come together, as when one thief tries three cards."""
    burst: Floats = np.maximum(tally[SPREAD] / np.maximum(_PLAIN_SPREAD * tally[SQUARE], _TINY), 1)
    return burst


def _events(tally: Floats) -> Floats:
    events: Floats = tally[WEIGHT] / _event_size(tally)
    return events
