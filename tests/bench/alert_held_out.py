"""Traffic that was written after the detectors were tuned."""

from dataclasses import replace

import numpy as np

from evald.times import DAY, HOUR
from tests.alerts.traffic import Traffic, day_and_night, is_miss, labelled_at, merged
from tests.bench.alert_scenarios import patterned, weekends

_HOURS = 24 * 400


def pacific_weekends():
    return Traffic(
        2,
        volume=lambda at: day_and_night(at) * weekends(at, 0.5, -8 * HOUR),
        hardness=lambda at: weekends(at, 2, -8 * HOUR),
    )


def growth_and_sales(seed):
    """Volume doubles each month, and about one hour in a hundred has ten times as much."""
    sales = np.where(np.random.default_rng(seed).random(_HOURS) < 0.01, 10, 1)
    return Traffic(
        2, volume=lambda at: day_and_night(at) * 2 ** (at / 30 / DAY) * sales[at // HOUR]
    )


def wandering(seed):
    """The error rate's logarithm has a spread of 0.2, and a memory of six hours."""
    noise = np.random.default_rng(seed).normal(size=_HOURS)
    kernel = np.exp(-np.arange(60) / 6)
    logs = np.convolve(noise, 0.2 * kernel / np.linalg.norm(kernel))
    return Traffic(2, hardness=lambda at: np.exp(logs[60 + at // HOUR]))


def weekdays_only(at):
    return (at % DAY >= 8 * HOUR) * (at % DAY < 18 * HOUR) * weekends(at, 0)


def audited(rng, rows):
    """One in ten is labelled, with a weight of 10, after a lognormal delay of six hours."""
    kept = replace(rows, identity=rng.binomial(rows.identity, 0.1), weight=10 * rows.weight)
    kept = kept[kept.identity > 0]
    delays = rng.lognormal(np.log(6 * HOUR), 1, len(kept)).astype(np.int64)
    return rows, labelled_at(kept, kept.now + delays)


def with_outages(rng, rows):
    """On one day in eight the labels stop, and they all come at its end."""
    is_down = (rng.random(_HOURS) < 1 / 8)[rows.now // DAY % _HOURS]
    return rows, labelled_at(rows, np.where(is_down, (rows.now // DAY + 1) * DAY, rows.now))


def in_rings(rng, rows):
    """Misses come in rings of geometric size, of mean four, over an hour, with Pareto amounts."""
    firsts = rows[is_miss(rows) & (rng.random(len(rows)) < 1 / 4)]
    rings = firsts[np.repeat(np.arange(len(firsts)), rng.geometric(1 / 4, len(firsts)))]
    at = rings.now + rng.integers(0, HOUR, len(rings))
    amounts = 40 * (1 + rng.pareto(1.5, len(rings)))
    rings = replace(rings, now=at, arrival=at, time=at, date=at, amount=amounts)
    rows = merged(rows[~is_miss(rows)], rings)
    return rows, rows


HELD_OUT = [
    patterned("quiet, hard weekends in UTC-8", pacific_weekends()),
    patterned("growth, and flash sales", growth_and_sales),
    patterned("a wandering error rate", wandering),
    patterned("traffic on weekdays only", Traffic(5, volume=weekdays_only)),
    patterned("a slow, weighted audit", Traffic(10), deliver=audited),
    patterned("days without labels, then a burst", Traffic(2), deliver=with_outages),
    patterned("fraud rings", Traffic(5), deliver=in_rings),
]
