"""Finds a model that has begun to decide quite differently. It needs no labels.

Each decision's count has the same two patterns and the same test as the errors (cost.py). A shift
is a count that is `_SEVERALFOLD` above both patterns, or below both, in each half of a window, and
beyond chance by half of that. Or it is scores that have all become one number. It ends when a later
window is clearly back within that half, and the scores vary.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evald.config.monitor import Monitor
from evald.detectors.incidents import Incident
from evald.detectors.past import LEAST_AGE, Past
from evald.detectors.pattern import learn
from evald.detectors.scan import LEAST_EVENTS, Scan, paging_score, z_score
from evald.join.changes import Bools, Floats
from evald.summaries.history.history import History
from evald.summaries.history.scales import NO_SCORE
from evald.summaries.history.sums import Sums, grouped, select
from evald.summaries.history.tables import SCORES
from evald.times import HOUR, MINUTE

CONSTANT = -1  # in place of a decision
LEAST_PREDICTIONS = 500

_SEVERALFOLD = 4
# In buckets, and each twice the last. A shorter flurry of blocks is the model at work.
_HALVES = {MINUTE: 6 * 2 ** np.arange(6), HOUR: 6 * 2 ** np.arange(4)}
_MOST_DECISIONS = 12
_DIFFERENT_SCORES = 30  # that a window should have had, for it to be called constant


class Shares(NamedTuple):
    """Arrays of (halves, decisions, windows, moments), in bursts, and then of (windows, moments)."""

    seen: Floats
    fewest: Floats
    most: Floats
    is_constant: Bools
    is_varied: Bools


class UsualDecisions:
    def __init__(self, history: History, monitor: Monitor, past: Past) -> None:
        self._history = history
        self._learned_at = past.now
        made = _served(past.read(history, SCORES))
        is_old_enough = past.now - past.start >= LEAST_AGE
        self.is_learned = is_old_enough and made["count"].sum() >= LEAST_PREDICTIONS
        if not self.is_learned:
            return
        totals = np.bincount(made["decision"], made["count"], len(monitor.all_decisions))
        self._decisions = np.sort(np.argsort(-totals, kind="stable")[:_MOST_DECISIONS])
        *_, volume = counted = past.spread_out(made["place"], self._counted(made))
        patterns = self._by_volume, self._by_time = [
            learn(counted[:-1], exposure, past.times, past.is_calm)
            for exposure in (volume, (volume > 0) * float(past.width))
        ]
        self._burstiness = np.minimum(*(pattern.burstiness for pattern in patterns))
        unsure = self._burstiness / totals[self._decisions].clip(1)
        self._variance = np.minimum(*(pattern.daily_variance for pattern in patterns)) + unsure
        scored = grouped(select(made, made["bin"] != NO_SCORE), ["bin"], ["count"])["count"]
        self._differing = 1 - scored.max() / scored.sum() if len(scored) else 0

    def first_shift(self, start: int, end: int, floor: int) -> Incident | None:
        """The earliest in these moments, of the version in which it is plainest."""
        found: list[tuple[int, float, Incident]] = []
        for scan, version, shares in self._scanned(start, end, floor):
            seen, fewest, most = (each.sum(axis=0) for each in shares[:3])
            is_up = (shares.seen > _SEVERALFOLD * shares.most).all(axis=0)
            is_down = (shares.seen * _SEVERALFOLD < shares.fewest).all(axis=0)
            half, variance = _SEVERALFOLD / 2, self._variance[:, None, None]
            score = np.maximum(
                z_score(seen, most * half, variance, is_up & (seen - most >= LEAST_EVENTS)),
                -z_score(seen, fewest / half, variance, is_down & (fewest - seen >= LEAST_EVENTS)),
            )
            whole = _wholes(scan)
            limit = paging_score(whole.lengths)
            score = np.vstack([score, shares.is_constant[None] * limit])
            if (passes := score >= limit).any():
                at = int(passes.any(axis=(0, 1)).argmax())
                scores = (score * passes)[..., at]
                row, window = np.unravel_index(scores.argmax(), scores.shape)
                counter = ([*self._decisions.tolist(), CONSTANT][row], 0)
                onset, edge = int(whole.starts[window, at]), int(scan.edges[at])
                shift = Incident("decision_shift", onset, edge, self._learned_at, counter, version)
                found.append((edge, -float(scores.max()), shift))
        return min(found, key=lambda each: each[:2])[-1] if found else None

    def first_calm(self, incident: Incident, start: int, end: int) -> int | None:
        """Some version is back, and none is off. So rolling one back ends its shift."""
        verdicts: dict[int, tuple[Scan, list[Bools], list[Bools]]] = {}
        for scan, _, shares in self._scanned(start, end, incident.detected):
            seen, fewest, most = (each.sum(axis=0) for each in shares[:3])
            half, margin = _SEVERALFOLD / 2, 2 * np.sqrt(seen + 1)
            is_off = (seen - margin > most * half) | (seen + margin < fewest / half)
            # What is usually rare is back once it is too rare to open a shift.
            is_back = seen + margin < np.maximum(most * half, LEAST_EVENTS / 2)
            is_back &= (seen - margin > fewest / half) | (fewest.sum(axis=0) > 1000 * fewest)
            is_back &= most.sum(axis=0) >= _DIFFERENT_SCORES
            own = is_back[self._decisions == incident.counter[0]]
            _, back, off = verdicts.setdefault(scan.width, (scan, [], []))
            back.append(own[0] if len(own) else shares.is_varied)
            off.append(is_off.any(axis=0) | shares.is_constant)
        moments = [
            scan.edges[(np.any(back, axis=0) & ~np.any(off, axis=0)).any(axis=0)]
            for scan, back, off in verdicts.values()
        ]
        return min((int(edges[0]) for edges in moments if len(edges)), default=None)

    def _scanned(self, start: int, end: int, floor: int) -> Iterator[tuple[Scan, int, Shares]]:
        for width, halves in _HALVES.items():
            edges = np.arange(-(-start // width) * width, end, width)
            if not len(edges):
                continue
            near, far = np.append(0 * halves, halves), np.append(halves, 2 * halves)
            scan = Scan(width, edges, near, far, floor)
            made = _served(scan.read(self._history, SCORES))
            volume = scan.spread_out(made["place"], made["count"][None])[0]
            for version in np.unique(made["version"]).tolist():
                own = select(made, made["version"] == version)
                if own["count"].sum() >= LEAST_EVENTS:
                    yield scan, version, self._shares(scan, own, volume)

    def _shares(self, scan: Scan, made: Sums, all_volume: Floats) -> Shares:
        def by_half(series: Floats) -> Floats:
            return np.array(np.split(scan.sums(series), 2, axis=1))

        *_, volume = counted = scan.spread_out(made["place"], self._counted(made))
        seen, by_volume, by_time = (
            by_half(series / self._burstiness[:, None])
            for series in (
                counted[:-1],
                self._by_volume.rates(scan.times) * volume,
                self._by_time.rates(scan.times) * scan.width * volume / all_volume.clip(1),
            )
        )
        # A row varies if its scores differ among themselves, or from those of the row before.
        scored = select(made, made["bin"] != NO_SCORE)
        means = scored["spread"] / scored["count"]
        varies = scored["spread_squared"] / scored["count"] - means**2 > 1e-9 * (1 + means**2)
        varies |= np.abs(np.diff(means, prepend=means[:1])) > 1e-9
        marks = scan.spread_out(scored["place"], np.array([scored["count"], varies]))
        count, varied = by_half(marks).sum(axis=0)
        is_constant = (count * self._differing >= _DIFFERENT_SCORES) & (varied == 0)
        is_constant &= (by_half(marks)[:, 0] > 0).all(axis=0)
        fewest, most = np.minimum(by_volume, by_time), np.maximum(by_volume, by_time)
        return Shares(seen, fewest, most, is_constant, varied > LEAST_EVENTS)

    def _counted(self, made: Sums) -> Floats:
        """A row for each decision, and one for all."""
        is_own = made["decision"] == self._decisions[:, None]
        return np.vstack([is_own * made["count"], made["count"]])


def _wholes(halves: Scan) -> Scan:
    count = len(halves.far) // 2
    return Scan(halves.width, halves.edges, halves.near[:count], halves.far[count:], halves.floor)


def _served(made: Sums) -> Sums:
    return select(made, made["served"])
