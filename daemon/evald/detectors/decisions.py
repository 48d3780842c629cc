"""Finds a model that has begun to decide quite differently. It needs no labels.

Each decision's count has the same two patterns and the same test as the errors (cost.py). A shift
is a count that is `_SEVERALFOLD` above both patterns or below both, or scores that have all become
one number. It ends when a later window is back within half of that, and the scores vary.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evald.config.monitor import Monitor
from evald.detectors.incidents import Incident
from evald.detectors.past import LEAST_AGE, Past
from evald.detectors.pattern import learn
from evald.detectors.scan import LEAST_EVENTS, LENGTHS, Scan, paging_score, z_score
from evald.join.changes import Bools, Floats
from evald.summaries.history.history import History
from evald.summaries.history.scales import NO_SCORE
from evald.summaries.history.sums import Sums, grouped, select
from evald.summaries.history.tables import SCORES
from evald.times import DAY, MINUTE

CONSTANT = -1  # in place of a decision
LEAST_PREDICTIONS = 500

_SEVERALFOLD = 4
_SHORTEST = 10 * MINUTE  # a flurry of blocks is the model at work
_MOST_DECISIONS = 12
_DIFFERENT_SCORES = 30  # that a window should have had, for it to be called constant


class Shares(NamedTuple):
    """Arrays of (decisions, windows, moments), and then of (windows, moments)."""

    seen: Floats
    fewest: Floats
    most: Floats
    is_constant: Bools
    is_varied: Bools


class UsualDecisions:
    def __init__(self, history: History, monitor: Monitor, past: Past) -> None:
        self._history = history
        self.past = past
        made = _served(past.read(history, SCORES))
        self.predictions = int(made["count"].sum())
        self.is_learned = (
            past.now - past.start >= LEAST_AGE and self.predictions >= LEAST_PREDICTIONS
        )
        if not self.is_learned:
            return
        totals = np.bincount(made["decision"], made["count"], len(monitor.all_decisions))
        self.decisions = np.sort(np.argsort(-totals, kind="stable")[:_MOST_DECISIONS])
        counts = past.spread_out(made["place"], self._counted(made))
        volume, counts = counts[-1], counts[:-1]
        self._by_volume = learn(counts, volume, past.times, past.is_calm)
        self._by_time = learn(counts, (volume > 0) * float(past.width), past.times, past.is_calm)
        patterns = (self._by_volume, self._by_time)
        self._burstiness = np.minimum(*(p.burstiness for p in patterns))[:, None, None]
        variance = np.minimum(*(p.daily_variance for p in patterns))
        self._variance = (
            variance[:, None, None] + self._burstiness / counts.sum(axis=1).clip(1)[:, None, None]
        )
        scored = grouped(select(made, made["bin"] != NO_SCORE), ["bin"], ["count"])["count"]
        self._differing = 1 - scored.max() / scored.sum() if len(scored) else 0

    def first_shift(self, start: int, end: int, floor: int) -> Incident | None:
        """The earliest in these moments, of the version in which it is plainest."""
        found = []
        for scan, version, shares in self._scanned(start, end, floor):
            burst, limit = self._burstiness, paging_score(scan.lengths)
            is_long = scan.lengths >= _SHORTEST
            seen, fewest, most = shares.seen / burst, shares.fewest / burst, shares.most / burst
            is_up = is_long & (seen >= np.maximum(_SEVERALFOLD * most, most + LEAST_EVENTS))
            is_down = is_long & (seen <= np.minimum(fewest / _SEVERALFOLD, fewest - LEAST_EVENTS))
            # A fall is judged as the rise that would undo it, since rates vary by their logarithm.
            score = np.maximum(
                z_score(seen, most, self._variance, is_up),
                -z_score(seen, fewest, self._variance, is_down),
            )
            score = np.vstack([score, (is_long & shares.is_constant)[None] * limit])
            if (passes := score >= limit).any():
                at = int(passes.any(axis=(0, 1)).argmax())
                scores = (score * passes)[..., at]
                row, window = np.unravel_index(scores.argmax(), scores.shape)
                decision = [*self.decisions.tolist(), CONSTANT][row]
                onset, edge = int(scan.starts[window, at]), int(scan.edges[at])
                incident = Incident(
                    "decision_shift", onset, edge, self.past.now, (decision, 0), version, 1
                )
                found.append((edge, -float(scores.max()), len(found), incident))
        return min(found)[-1] if found else None

    def first_calm(self, incident: Incident, start: int, end: int) -> int | None:
        by_width: dict[int, list[tuple[Scan, Shares]]] = {}
        for scan, _, shares in self._scanned(start, end, incident.detected):
            by_width.setdefault(scan.width, []).append((scan, shares))
        found = []
        for versions in by_width.values():
            scan, decision = versions[0][0], incident.counter[0]
            is_calm, is_off = np.zeros((2, *scan.lengths.shape), bool)
            for _, (seen, fewest, most, is_constant, is_varied) in versions:
                margin = 2 * np.sqrt(self._burstiness * most)
                is_high, is_low = (
                    seen > _SEVERALFOLD / 2 * most + margin,
                    seen * _SEVERALFOLD / 2 < fewest - margin,
                )
                is_off |= is_constant | (is_high | is_low).any(axis=0)
                if decision in self.decisions:
                    row = int(self.decisions.searchsorted(decision))
                    is_telling = fewest[row] >= LEAST_EVENTS * self._burstiness[row]
                    is_calm |= is_telling & (seen[row] * _SEVERALFOLD / 2 >= fewest[row])
                    is_calm |= (most.sum(axis=0) >= LEAST_PREDICTIONS * 20) & ~is_telling
                else:
                    is_calm |= is_varied
            moments = (is_calm & ~is_off & (scan.lengths >= _SHORTEST)).any(axis=0)
            found += scan.edges[moments][:1].tolist()
        return min(found, default=None)

    def _scanned(self, start: int, end: int, floor: int) -> Iterator[tuple[Scan, int, Shares]]:
        for width in LENGTHS:
            scan = Scan.of(width, start, end, [0], floor)
            wanted = (scan.far * width >= _SHORTEST) & (scan.far * width <= 4 * DAY)
            scan = Scan(width, scan.edges, scan.near[wanted][::2], scan.far[wanted][::2], floor)
            if not len(scan.edges):
                continue
            made = _served(scan.read(self._history, SCORES))
            volume = scan.spread_out(made["place"], made["count"][None])[0]
            for version in np.unique(made["version"]).tolist():
                own = select(made, made["version"] == version)
                if own["count"].sum() >= LEAST_EVENTS:
                    yield scan, version, self._shares(scan, own, volume)

    def _shares(self, scan: Scan, made: Sums, all_volume: Floats) -> Shares:
        counts, times = scan.spread_out(made["place"], self._counted(made)), scan.times
        volume = counts[-1]
        by_volume = scan.sums(self._by_volume.rates(times) * volume)
        by_time = scan.sums(self._by_time.rates(times) * scan.width * volume / all_volume.clip(1))

        # Measured from one of the scores, or rounding would hide that they are all the same.
        scored = select(made, made["bin"] != NO_SCORE)
        means = scored["spread"] / scored["count"]
        within = scored["spread_squared"] / scored["count"] - means**2 > 1e-9 * (1 + means**2)
        changes = np.abs(np.diff(means, prepend=means[:1])) > 1e-9
        count, varied = scan.sums(
            scan.spread_out(scored["place"], np.array([scored["count"], within | changes]))
        )
        is_telling = count * self._differing >= _DIFFERENT_SCORES
        fewest, most = np.minimum(by_volume, by_time), np.maximum(by_volume, by_time)
        return Shares(scan.sums(counts[:-1]), fewest, most, is_telling & (varied == 0), varied > 3)

    def _counted(self, made: Sums) -> Floats:
        """A row for each decision, and one for all."""
        is_own = made["decision"] == self.decisions[:, None]
        return np.vstack([is_own * made["count"], made["count"]])


def _served(made: Sums) -> Sums:
    return select(made, made["served"])
