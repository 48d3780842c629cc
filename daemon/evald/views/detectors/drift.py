"""Slow, lasting change in the error rate and the scores, found by river's ADWIN.

ADWIN's state is reachable only as a pickle, so it is built anew from the stored means of buckets.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.times import DAY, HOUR, NO_TIME
from evald.views.detectors import catalog
from evald.views.facts import Facts, Floats, Ints, Paired, Predicted, Sight

# A weekend is then eight buckets, too few for ADWIN to call lasting.
_BUCKET = 6 * HOUR
_LEAST_EVENTS = 100  # a bucket stays open until it has these
_KEPT_BUCKETS = 240
_LEAST_CHANGE = 0.05  # of the mean
_SHOWN_FOR = DAY
_GREATEST_SCORE = 1e100  # so that the squares of raw scores stay finite


class Drift:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._clock = NO_TIME
        self._signals = {name: _Signal(**shelf.get(name, {})) for name in ("error_rate", "score")}

    def apply(self, facts: Facts) -> None:
        if len(facts.pairs):
            self._add_errors(facts.pairs)
        if len(facts.predictions):
            self._add_scores(facts.predictions)

    def advance(self, clock: int) -> None:
        self._clock = clock
        for signal in self._signals.values():
            if signal.end is not None and signal.end <= clock:
                signal.close(signal.end)

    def interrupt(self, clock: int) -> None: ...

    def snapshot(self) -> Iterator[Sample]:
        for name, signal in self._signals.items():
            change = signal.change if self._clock < signal.found_at + _SHOWN_FOR else 0
            yield catalog.DRIFT.sample(np.sign(change), name)
            yield from catalog.DRIFT_CHANGE.if_defined(change or None, name)

    def save(self) -> None:
        for name, signal in self._signals.items():
            self._shelf.put(name, vars(signal))

    def _add_errors(self, pairs: Paired) -> None:
        pairs = pairs.where(
            pairs.is_served & (pairs.sight != Sight.CENSORED) & (pairs.now != NO_TIME)
        )
        errors = (pairs.actual != pairs.decision).astype(float)
        self._signals["error_rate"].add(pairs.now, errors, pairs.sign * pairs.weight)

    def _add_scores(self, made: Predicted) -> None:
        """Of the positive class or, beyond two classes, of the most probable."""
        scores = np.ascontiguousarray(made.scores.T).max(axis=0)
        scored = made.is_served & ~np.isnan(scores) & (made.now != NO_TIME)
        scores = scores[scored].clip(-_GREATEST_SCORE, _GREATEST_SCORE)
        # A holdout's weight stands for the censored, whose scores are here already.
        weights = np.where(made.sight == Sight.HOLDOUT, 1, made.weight)
        self._signals["score"].add(made.now[scored], scores, weights[scored])


@dataclass
class _Signal:
    means: list[float] = field(default_factory=list)  # of the buckets since the last change
    found_at: int = NO_TIME
    change: float = 0
    # The open bucket
    events: int = 0
    weight: float = 0
    gross: float = 0  # with take-backs counted as additions
    total: float = 0
    end: int | None = None

    def add(self, times: Ints, values: Floats, weights: Floats) -> None:
        while len(times):
            lacking = _LEAST_EVENTS - self.events
            if 0 < lacking <= len(times):
                self.end = (int(times[lacking - 1]) // _BUCKET + 1) * _BUCKET
            inside = len(times) if self.end is None else int(times.searchsorted(self.end))
            self.events += inside
            self.weight += float(weights[:inside].sum())
            self.gross += float(abs(weights[:inside]).sum())
            self.total += float((values[:inside] * weights[:inside]).sum())
            if self.end is not None and inside < len(times):
                self.close(self.end)
            times, values, weights = times[inside:], values[inside:], weights[inside:]

    def close(self, end: int) -> None:
        if self.weight > self.gross / 4:  # else it is mostly corrections, and no sample of anything
            self.means = [*self.means, self.total / self.weight][-_KEPT_BUCKETS:]
            if found := _find_change(np.array(self.means)):
                cut, self.change = found
                self.means, self.found_at = self.means[cut:], end
        self.events, self.weight, self.gross, self.total, self.end = 0, 0, 0, 0, None


def _find_change(means: Floats) -> tuple[int, float] | None:
    """Where the means changed and by how much, if ADWIN finds that they did."""
    older = np.arange(5, len(means) - 5)
    if not len(older) or not (spread := means.std()):
        return None
    newer, sums = len(means) - older, means.cumsum()[older - 1]
    before, after = sums / older, (means.sum() - sums) / newer
    z = abs(after - before) / spread / np.sqrt(1 / older + 1 / newer)
    best = z.argmax()
    change = float(after[best] - before[best])
    # ADWIN's bound is wider than this at every split, so river need not be loaded to hear a no.
    if z[best] < 3.9 or abs(change) < _LEAST_CHANGE * abs(before[best]):
        return None

    from river.drift import ADWIN  # 115 MB and a second or two

    adwin = ADWIN(clock=1)
    # Its bound has a term that supposes values of about unit size.
    for value in ((means - means.mean()) / spread).tolist():
        adwin.update(value)
    return (int(older[best]), change) if adwin.n_detections else None
