"""Finds a rise in cost, and its end. docs/alerts.md has the method at length.

The model: in a window of predictions, a counter's errors are negative binomial. Their mean is the
usual (usual_errors.py); their variance is burstiness × mean + the variance of a day × mean².
Every counter is tested in every window, for all served traffic and for each version, by the signed
root of its deviance. A rise must also be of ten events, and worth `cost_rise` of the usual cost.
It is a spike at about 4.7 (`paging_score`), and over half a day or more a rise at `_TICKET_SCORE`.

The usual is frozen while an incident is open. It ends when a recent window, whose labels have had
time, is clearly under a lower bound of its level. Later windows reach back no further than that.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from evald.config.alerts import Spike
from evald.detectors.incidents import Incident, Kind
from evald.detectors.scan import LEAST_EVENTS, LENGTHS, Scan, paging_score, z_score
from evald.detectors.usual_errors import ALL_ERRORS, ANY, WITH_AMOUNTS, Evidence, UsualErrors
from evald.join.changes import Floats
from evald.times import DAY, HOUR

_TICKET_SCORE = 3.6
_SHORTEST_RISE = 12 * HOUR
_CLEARLY = 4  # a score
_LOWEST_LEVEL = 1.25
_HIGHEST_LEVEL = 2.5  # a far worse incident is not over just because it has eased


class Verdict(NamedTuple):
    """Arrays of (counters, windows, moments)."""

    score: Floats
    size: Floats  # 1 or more where the excess is enough in events, in ratio and in money
    level: Floats  # a lower bound on seen over expected


class Standing(NamedTuple):
    """The evidence at one moment, as a share of what opens a spike."""

    overall: float = 0
    by_cell: Mapping[int, float] = {}  # whatever the rise costs


def scans(
    usual: UsualErrors, start: int, end: int, floor: int, widths: Iterable[int] = LENGTHS
) -> Iterator[Scan]:
    """Besides those that end now, windows that end where most labels are in."""
    lags = [usual.first_delay, usual.slow_delay]
    for width in widths:
        own = [
            lag for lag in lags if lag <= width * LENGTHS[width][-1] * (1 if width < HOUR else 9)
        ]
        if own and len((scan := Scan.of(width, start, end, own, floor)).edges):
            yield scan


def judge(usual: UsualErrors, evidence: Evidence, config: Spike, least_size: float = 1) -> Verdict:
    seen, expected = usual.tally(evidence, is_generous=True)
    burst, loss = usual.burstiness[:, None, None], usual.loss_each[:, None, None]
    is_cell = np.array([cell != ANY for cell, _ in usual.counters])
    usual_loss = np.maximum(expected[0] * loss[0], (expected * loss)[is_cell].sum(axis=0))
    needed = np.maximum(LEAST_EVENTS * burst, (config.ratio - 1) * expected)
    # Chance has many tries at a short window, so there the money must be beyond doubt too.
    doubt = np.where(evidence.scan.lengths < _SHORTEST_RISE, 2, 0) * np.sqrt(burst * seen.clip(0))
    worth = config.cost_rise * usual_loss / np.where(loss > 0, loss, 1e-9)
    size = (seen - expected) / np.maximum(needed, worth + doubt)
    variance = usual.variance(evidence.scan)
    mean, spread = expected.copy(), np.ones(expected.shape)
    if WITH_AMOUNTS in usual.counters:  # large errors are judged as a share of those seen
        base = usual.counters.index(WITH_AMOUNTS)
        share = (expected[base + 1 :] / expected[base].clip(1e-9)).clip(max=0.9)
        mean[base + 1 :], spread[base + 1 :] = share * seen[base], np.sqrt(1 - share)
        size[base] = 0
    score = z_score(seen / burst, mean / burst, variance, size >= max(least_size, 1e-9)) / spread
    return Verdict(score, size, _level(seen, expected, burst) if score.any() else score)


def first_rise(
    usual: UsualErrors, config: Spike, start: int, end: int, floor: int, kinds: list[Kind]
) -> Incident | None:
    """The earliest in these moments. A spike goes before a rise, and the whole before a version."""
    found = []
    for scan in scans(usual, start, end, floor):
        ticket = np.where(scan.lengths >= _SHORTEST_RISE, _TICKET_SCORE, np.inf)
        limits = {"cost_spike": paging_score(scan.lengths), "cost_rise": ticket}
        for scope, evidence in usual.gather(scan).items():
            costly = evidence.labels["count"] @ usual.losses.is_costly[evidence.labels["cell"]]
            if costly < LEAST_EVENTS:
                continue
            verdict = judge(usual, evidence, config)
            for kind in kinds:
                passes = verdict.score >= limits[kind]
                if passes.any():
                    at = int(passes.any(axis=(0, 1)).argmax())
                    scores = (verdict.score * passes)[..., at]
                    counter, window = np.unravel_index(scores.argmax(), scores.shape)
                    level = float(verdict.level[counter, window, at])
                    onset, edge = int(scan.starts[window, at]), int(scan.edges[at])
                    onset = int(
                        scan.times[(scan.times >= onset) & (evidence.volume > 0)].min(initial=edge)
                    )
                    opener = usual.counters[counter]
                    found.append(Incident(kind, onset, edge, usual.past.now, opener, scope, level))
    return min(
        found, key=lambda i: (i.detected, i.kind != "cost_spike", i.scope is not None), default=None
    )


def level_so_far(usual: UsualErrors, incident: Incident, edge: int) -> float:
    gathered = usual.gather(Scan.since(incident.onset, edge))
    tally = usual.tally(gathered.get(incident.scope, gathered[None]), is_generous=True)
    levels = _level(*tally, usual.burstiness[:, None, None])
    return float(levels[_counter(usual, incident), 0, 0])


def first_calm(usual: UsualErrors, incident: Incident, start: int, end: int) -> int | None:
    """The earliest of these moments at which the incident is over."""
    counter = _counter(usual, incident)
    level = float(np.clip(incident.level, _LOWEST_LEVEL, _HIGHEST_LEVEL))
    burst = usual.burstiness[counter]
    lag = min(usual.last_delay, usual.first_delay + DAY)
    found = []
    for width in LENGTHS if lag <= DAY else [HOUR]:
        scan = Scan.of(width, start, end, [lag], incident.onset)
        if not len(scan.edges):
            continue
        is_calm, is_raised, gathered = {}, np.zeros(scan.lengths.shape, bool), usual.gather(scan)
        for scope, evidence in gathered.items():
            seen, expected = (each[counter] / burst for each in usual.tally(evidence, False))
            is_high, is_enough = (
                seen > expected * min(level**0.5, 1.4),
                expected * (level - 1) > LEAST_EVENTS,
            )
            is_raised |= z_score(seen, expected, np.zeros(1), is_high) > _CLEARLY / 2
            score = z_score(seen, level * expected, np.zeros(1), ~is_high & is_enough)
            is_calm[scope] = score < -_CLEARLY
        is_over = is_calm.get(incident.scope, is_calm[None])
        if incident.scope is not None and incident.scope in gathered:
            # A version that is withdrawn shows nothing more, and the rest speak for it.
            is_withdrawn = scan.sums(gathered[incident.scope].volume[None])[0] == 0
            is_over = np.where(is_withdrawn, is_calm[None], is_over)
        moments = (is_over & ~is_raised).any(axis=0)
        found += scan.edges[moments][:1].tolist()
    return min(found, default=None)


def standing(usual: UsualErrors, config: Spike, edge: int, floor: int) -> Standing:
    overall, by_counter = 0.0, np.zeros(len(usual.counters))
    for width in LENGTHS:
        moment = edge // width * width
        for scan in scans(usual, moment, moment + 1, floor, [width]):
            for scope, evidence in usual.gather(scan).items():
                verdict = judge(usual, evidence, config, least_size=0)
                shares = verdict.score / paging_score(scan.lengths)
                overall = max(overall, float(np.minimum(shares, verdict.size).max()))
                if scope is None:
                    by_counter = np.maximum(by_counter, shares.max(axis=(1, 2)))
    pairs = zip(usual.counters, by_counter.tolist(), strict=True)
    return Standing(overall, {cell: share for (cell, _), share in pairs if cell != ANY})


def _counter(usual: UsualErrors, incident: Incident) -> int:
    """An edit of the costs may have ended the one that opened it."""
    is_there = incident.counter in usual.counters
    return usual.counters.index(incident.counter if is_there else ALL_ERRORS)


def _level(seen: Floats, expected: Floats, burstiness: Floats) -> Floats:
    return np.asarray((seen - 3 * np.sqrt(burstiness * seen.clip(0))) / expected.clip(1e-9))
