"""Ways in which labels come late, and how near the estimate of a day's cost gets in each."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evald.times import DAY, HOUR
from tests.estimates.late_labels import (
    Feed,
    audited,
    exponential,
    never,
    nightly,
    payments,
    uniform,
    with_holdouts,
    with_quiet_weekends,
)

DAYS = 20


def _plain(**keys):
    return lambda rng, per_day: payments(rng, 0, DAYS * DAY, per_day, **keys)


def _riskier_later(rng, per_day):
    first = payments(rng, 0, 15 * DAY, per_day)
    return first + payments(rng, 15 * DAY, DAYS * DAY, per_day, risk=-3)


def _slow_misses(rng, per_day):
    rows = _plain()(rng, per_day)
    return replace(rows, labelled=np.where(rows.decision, rows.made + HOUR, rows.labelled))


_REPORTED = _plain(good=never, bad=uniform(DAY, 9 * DAY))
CASES = {
    "bad labels 3 days later, quiet weekends": (
        lambda rng, per_day: with_quiet_weekends(rng, _plain()(rng, per_day)),
        {},
    ),
    "the same delay, odds overstated 5 times": (_plain(odds=5), {}),
    "half of the good labels in, a tenth of the bad": (
        _plain(good=exponential(15 * HOUR), bad=uniform(0, 5 * DAY)),
        {},
    ),
    "only fraud is reported, 1 to 9 days late": (
        _REPORTED,
        {"default_label": 0, "unobserved": []},
    ),
    "the same, and a fifth of the blocked let through": (
        lambda rng, per_day: with_holdouts(rng, _REPORTED(rng, per_day), 0.2),
        {"default_label": 0, "unobserved": [1]},
    ),
    "nightly batches, bad labels 2 days later": (
        _plain(good=nightly(exponential(HOUR)), bad=nightly(exponential(HOUR, 2 * DAY))),
        {},
    ),
    "a weighted audit of a fifth": (
        lambda rng, per_day: audited(rng, _plain()(rng, per_day), 0.2, 5),
        {},
    ),
    "riskier traffic from day 15": (_riskier_later, {}),
    "the blocked are labelled at once, misses 3 days later": (_slow_misses, {}),
}


class Look(NamedTuple):
    truth: float
    estimate: float
    low: float
    high: float
    of_pairs: float | None  # `evald_expected_cost`
    of_labelled: float  # the day's own predictions that have a label


def looks(case, seed, per_day, hours=range(15 * 24 + 7, DAYS * 24, 23)):
    draw, keys = CASES[case]
    rows = draw(np.random.default_rng(seed), per_day)
    feed = Feed(rows, **keys)
    for now in (hour * HOUR for hour in hours):
        figures, day = feed.at(now), rows.between(now - DAY, now)
        labelled = day[day.labelled < now]
        yield Look(
            day.cost,
            *(figures(f"evald_estimated_cost{end}") for end in ("", "_low", "_high")),
            figures("evald_expected_cost"),
            labelled.cost if len(labelled) else 0,
        )
