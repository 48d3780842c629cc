"""A week of a canary or a shadow, hour by hour, and the verdicts of someone who looks every hour.

The traffic is that of `tests.core.rival_traffic`, on days that differ in hardness.
"""

import numpy as np

from metrics_core import PeriodCells, compare_paired, compare_unpaired
from tests.core.rival_traffic import COSTS, FALSE_ALARMS, MISSES

HOURS = 168


def _cells(rng, events, shares, cells, burst, tail):
    """The first cell takes the events that are left. A burst repeats one error, amount and all."""
    hours, amounts = len(events), np.zeros((2, len(events), len(cells)))
    counts = np.zeros((hours, len(cells)), int)
    for index, share in enumerate(shares, 1):
        firsts = rng.poisson(events * share / burst)
        drawn, hour = rng.lognormal(4, tail, firsts.sum()), np.repeat(np.arange(hours), firsts)
        counts[:, index] = burst * firsts
        amounts[:, :, index] = [burst * np.bincount(hour, drawn**n, hours) for n in (1, 2)]
    counts[:, 0] = events.round() - counts.sum(axis=1)
    sums = np.stack([counts, amounts[0], counts, *amounts], axis=-1).reshape(-1, 5)
    actual, decision = np.tile(np.transpose(cells)[:2], hours)
    period = np.repeat(np.arange(hours), len(cells))
    return PeriodCells(period, actual, decision, counts.ravel(), sums, np.ones(len(period)))


def _until(cells, hour):
    end = cells.period.searchsorted(hour)
    return PeriodCells(*(column[:end] for column in vars(cells).values()))


def week(rng, per_second, share, misses=1, burst=1, tail=1.2):
    """Gives the comparison after so many hours. A `share` of None makes the challenger a shadow."""
    events = per_second * 3600 * (1 + 0.8 * np.sin(np.arange(HOURS) * np.pi / 12))
    hardness = np.repeat(rng.lognormal(0, 0.3, 7), 24)
    if share is None:
        joint = np.array([(0, 0, 0), (1, 1, 0), (1, 0, 1), (0, 0, 1), (0, 1, 0)])
        shares = np.outer([0.0006, 0.0006 + (misses - 1) * MISSES, 0.003, 0.003], hardness)
        both = _cells(rng, events, shares, joint, burst, tail)
        return lambda hour: compare_paired(
            _until(both, hour), np.tile(joint[:, 2], hour), np.ones(hour), COSTS
        )
    cells = [(0, 0), (1, 0), (0, 1)]
    sides = [
        _cells(
            rng, part * events, np.outer([k * MISSES, FALSE_ALARMS], hardness), cells, burst, tail
        )
        for part, k in [(share, misses), (1 - share, 1)]
    ]
    return lambda hour: compare_unpaired(*(_until(s, hour) for s in sides), np.ones(hour), COSTS)


def first_verdict(compared, every=1):
    """The hour and the verdict, or infinity and 0."""
    for hour in range(every, HOURS + 1, every):
        if verdict := compared(hour).verdict:
            return hour, verdict
    return np.inf, 0
