"""Simulated traffic, as the facts that the join would give the detectors."""

from dataclasses import dataclass, field, replace

import numpy as np

from evald.join.changes import Censoring, Paired
from evald.times import DAY, HOUR, MINUTE

START = 20_000 * DAY  # a midnight
LEGIT, FRAUD = 0, 1
MISS, FALSE_ALARM = (FRAUD, LEGIT), (LEGIT, FRAUD)


def pairs(at, cell=(LEGIT, LEGIT), **columns):
    """A pair at each time since START, labelled at once. A column is a value or an array."""
    at = START + np.asarray(at, np.int64)
    given = {"actual": cell[0], "decision": cell[1], **columns}
    defaults = {"version": 1, "shadow": False, "censoring": Censoring.OBSERVED, "weight": 1.0}
    defaults |= {"implied": True, "positional": False}
    defaults |= {"amount": 0.0, "sign": 1, "scores": 0.5, "slices": 0}
    defaults |= dict.fromkeys(["now", "arrival", "time", "date"], at)
    made = {}
    for name in Paired.__dataclass_fields__:
        dtype = np.asarray(defaults.get(name, 0)).dtype
        made[name] = np.broadcast_to(given.get(name, defaults.get(name, 0)), len(at)).astype(dtype)
    return Paired(**made | {name: made[name][:, None] for name in ("scores", "slices")})


def merged(*parts):
    return Paired.in_order(parts)


def labelled_at(rows, times):
    return merged(replace(rows, now=times, date=times))


def next_night(rng, times):
    """In a batch that begins within an hour of 02:00 and takes twenty minutes."""
    nights = (times - HOUR) // DAY + 1
    starts = rng.integers(HOUR, 3 * HOUR, nights.max(initial=0) + 1)
    return nights * DAY + starts[nights] + rng.integers(0, 20 * MINUTE, len(times))


@dataclass(frozen=True)
class Traffic:
    """Volume swings by 80% over the day. Amounts are lognormal(4, 1.2).

    A minute's right answers come as at most eight pairs that carry their whole weight. To the spike
    test that is the same as one pair for each, and a month then takes seconds at any rate.
    """

    per_second: float = 5
    errors: dict = field(default_factory=lambda: {MISS: 0.002, FALSE_ALARM: 0.01})
    error_swing: float = 0

    def rows(self, rng, start, end, times=None, amounts=1, **columns):
        """`times` multiplies the share of some cells: {cell: factor}."""
        minutes = np.arange(start, end, MINUTE)
        phase = np.sin(2 * np.pi * minutes / DAY)
        volume = self.per_second * 60 * (1 + 0.8 * phase)
        parts, right = [], volume
        for cell, share in self.errors.items():
            expected = volume * share * (times or {}).get(cell, 1) * (1 + self.error_swing * phase)
            right = right - expected
            at = _within(rng, minutes, rng.poisson(expected))
            parts.append(
                pairs(at, cell, amount=amounts * rng.lognormal(4, 1.2, len(at)), **columns)
            )
        counts = rng.poisson(right)
        shown = np.minimum(counts, 8)
        weights = np.repeat(counts / np.maximum(shown, 1), shown) * columns.pop("weight", 1)
        return merged(*parts, pairs(_within(rng, minutes, shown), weight=weights, **columns))


def twelve_classes(per_second):
    """3% of decisions are wrong, spread over the 132 cells as by Zipf's law."""
    cells = [(a, d) for a in range(12) for d in range(12) if a != d]
    shares = 1 / np.arange(1, len(cells) + 1)
    return Traffic(per_second, dict(zip(cells, 0.03 * shares / shares.sum(), strict=True)))


def chargebacks(rng, rows):
    """Only misses are reported, 5 to 60 days late, in a nightly batch."""
    misses = rows[rows.actual == FRAUD]
    due = misses.arrival + rng.integers(5 * DAY, 60 * DAY, len(misses))
    return labelled_at(misses, next_night(rng, due))


def in_bursts(rng, rows):
    """Misses come three at a time, at the same mean rate, as when one thief uses three cards."""
    is_miss = (rows.actual == MISS[0]) & (rows.decision == MISS[1])
    firsts = rows[is_miss & (rng.random(len(rows)) < 1 / 3)]
    rows = merged(rows[~is_miss], firsts, firsts, firsts)
    return rows, rows


def weekly_versions(rows):
    return replace(rows, version=1 + (rows.arrival - START) // (7 * DAY))


def _within(rng, minutes, counts):
    return np.repeat(minutes, counts) + rng.integers(0, MINUTE, counts.sum())
