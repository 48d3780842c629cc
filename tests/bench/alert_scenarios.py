"""The kinds of traffic, and of incident, that the spike alert is measured on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from evald.times import DAY, HOUR
from tests.alerts.traffic import (
    MISS,
    START,
    Traffic,
    chargebacks,
    in_bursts,
    labelled_at,
    merged,
    next_night,
    twelve_classes,
    weekly_versions,
)
from tests.alerts.watch import CHARGEBACKS, NIGHTLY, TWELVE_CLASSES


def misses_times(factor):
    return lambda traffic, *period: traffic.rows(*period, {MISS: factor})


MISSES_TRIPLE = misses_times(3)


def all_errors_triple(traffic, *period):
    return traffic.rows(*period, dict.fromkeys(traffic.errors, 3))


def amounts_triple(traffic, *period):
    return traffic.rows(*period, amounts=3)


def bad_canary(traffic, rng, start, end):
    """A new version takes 5% of the traffic, and misses five times as often."""
    rest, canary = (replace(traffic, per_second=traffic.per_second * s) for s in (0.95, 0.05))
    return merged(
        rest.rows(rng, start, end), canary.rows(rng, start, end, {MISS: 5}, version=start)
    )


def at_once(rng, rows):
    return rows, rows


def nightly(rng, rows):
    return rows, labelled_at(rows, next_night(rng, rows.now))


def only_chargebacks(rng, rows):
    rows = weekly_versions(rows)
    let_through = rows[rows.decision == 0]
    return let_through, chargebacks(rng, let_through)


def errors_late(rng, rows):
    """Misses are reported up to three days late, and all else at once."""
    delays = rng.integers(0, 3 * DAY, len(rows)) * (rows.actual == MISS[0])
    return rows, labelled_at(rows, rows.now + delays)


@dataclass(frozen=True)
class Scenario:
    name: str
    traffic: Traffic
    lasts: int = 2 * HOUR
    incident: Callable = MISSES_TRIPLE
    keys: dict = field(default_factory=dict)
    deliver: Callable = at_once  # gives the predictions and their labels
    history: int = 7 * DAY  # before the first incident
    incidents_a_run: int = 20
    quiet_run: int = 30 * DAY
    has_own_quiet: bool = True  # False where another row has the same traffic between incidents

    def stream(self, rng, starts, end):
        parts = []
        for calm, start in zip([0, *(s + self.lasts for s in starts)], [*starts, end], strict=True):
            parts.append(self.traffic.rows(rng, calm, start))
            if start < end:
                parts.append(self.incident(self.traffic, rng, start, start + self.lasts))
        predictions, reports = self.deliver(rng, merged(*parts))
        return predictions, reports[reports.now < START + end]


def _late(rate, factor, **more):
    return Scenario(
        f"chargebacks, {rate}/s, misses x{factor}",
        Traffic(rate),
        lasts=30 * DAY,
        incident=misses_times(factor),
        keys=CHARGEBACKS,
        deliver=only_chargebacks,
        history=90 * DAY,
        incidents_a_run=1,
        quiet_run=180 * DAY,
        **more,
    )


SCENARIOS = [
    Scenario("50/s", Traffic(50), HOUR),
    Scenario("5/s", Traffic(5), 3 * HOUR),
    Scenario("0.5/s", Traffic(0.5), 16 * HOUR),
    Scenario("50/s, swinging miss rate", Traffic(50, error_swing=0.3), 2 * HOUR),
    Scenario("5/s, swinging miss rate", Traffic(5, error_swing=0.3), 4 * HOUR),
    Scenario("0.5/s, swinging miss rate", Traffic(0.5, error_swing=0.3), 16 * HOUR),
    Scenario("5/s, twelve classes", twelve_classes(5), HOUR, all_errors_triple, TWELVE_CLASSES),
    Scenario("5/s, nightly labels", Traffic(5), 2 * DAY, keys=NIGHTLY, deliver=nightly),
    Scenario("5/s, amounts x3", Traffic(5), 8 * HOUR, amounts_triple, has_own_quiet=False),
    Scenario("50/s, bad canary", Traffic(50), 3 * HOUR, bad_canary, has_own_quiet=False),
    Scenario("5/s, misses in threes", Traffic(5), 3 * HOUR, deliver=in_bursts),
    Scenario(
        "5/s, misses reported late", Traffic(5), 4 * DAY, deliver=errors_late, incidents_a_run=3
    ),
    _late(5, 3),
    _late(5, 10, has_own_quiet=False),
    _late(0.5, 3),
]
