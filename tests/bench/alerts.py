"""False alerts, and time to alert, of the real detectors behind the shipped rules.

    python -m tests.bench.alerts [--months 6] [--incidents 20] [--seed 2] [--only TEXT]

Prints the tables in docs/methods/alert-benchmark.md. Everything is seeded, and nothing depends on
the machine.
"""

import logging
import zlib
from functools import partial
from multiprocessing import Pool

import click
import numpy as np

from evald.times import DAY, HOUR, MINUTE, format_duration
from tests.alerts.watch import Watch, spikes_in
from tests.bench.alert_held_out import HELD_OUT
from tests.bench.alert_rules import shipped_rule
from tests.bench.alert_scenarios import MONTH, TUNED_ON

SCENARIOS = TUNED_ON + HELD_OUT
KINDS = ("cost_spike", "decision_shift", "cost_rise")


def simulate(scenario, rng, starts, end, rule):
    """For each minute from a cold start, whether each of the three alerts fires."""
    watch = Watch(**scenario.keys)
    watch.follow(end, *scenario.stream(rng, starts, end))
    return np.array([rule(kind, watch.gauge(kind)) for kind in KINDS])


def false_alerts(scenario, rng, months, rule):
    monitored, settled = scenario.quiet_run - scenario.settling, scenario.settling // MINUTE
    runs = -(-months * MONTH // monitored)
    begun = sum(
        np.diff(simulate(scenario, rng, [], scenario.quiet_run, rule).astype(int), prepend=0) == 1
        for _ in range(runs)
    )
    early, pages, tickets = (
        begun[:2, :settled].sum(),
        begun[:2, settled:].sum(),
        begun[2, settled:].sum(),
    )
    first = f" (and {early / runs:.1f} in the first two weeks)" if settled else ""
    return [f"{pages}{first}", str(tickets)]


def incidents(scenario, rng, count, rule):
    """They begin at all times of day, with calm between them for twice their length."""
    slot = min(3 * scenario.lasts, scenario.lasts + 70 * DAY * bool(scenario.keys) + 8 * DAY)
    slot += 7 * HOUR + 11 * MINUTE
    count *= 3 if scenario.incidents_a_run >= 20 else 1  # where they are cheap
    to_page, to_alert, pages, tails = [], [], [], []
    for _ in range(-(-count // scenario.incidents_a_run)):
        slots = scenario.history + slot * np.arange(scenario.incidents_a_run + 1)
        slots += rng.integers(7 * 1440 if scenario.settling else 1440) * MINUTE
        # Or incidents might recur at one hour of the week, which is a pattern and is learned.
        slots += (
            (rng.integers(slot // 2 // MINUTE, size=len(slots)).cumsum())
            * MINUTE
            * (len(slots) > 2)
        )
        starts = slots[:-1]
        firing = simulate(scenario, rng, starts.tolist(), slots[-1], rule)
        for start, end in zip(starts, slots[1:], strict=True):
            during = firing[:, start // MINUTE : end // MINUTE]
            paging = during[:2].any(axis=0)
            pages.append(spikes_in(paging))
            for delays, gauge in [(to_page, paging), (to_alert, during.any(axis=0))]:
                delays.append((gauge.argmax() + 1) * MINUTE if gauge.any() else np.inf)
            if paging.any():
                tails.append((len(paging) - paging[::-1].argmax()) * MINUTE - scenario.lasts)
    pages = np.array(pages)
    return [
        _duration(np.quantile(to_alert, 0.5, method="higher")),
        _duration(np.quantile(to_page, 0.5, method="higher")),
        _duration(np.quantile(to_alert, 0.95, method="lower")),
        " / ".join(str(n.sum()) for n in (pages == 0, pages == 1, pages > 1)),
        _duration(np.median(tails)) if tails else "-",
    ]


def row(months, count, seed, rule, index):
    scenario = SCENARIOS[index]
    calm, troubled = np.random.default_rng([seed, zlib.crc32(scenario.name.encode())]).spawn(2)
    quiet = (
        false_alerts(scenario, calm, months, rule) if scenario.quiet_run and months else ["", ""]
    )
    return [scenario.name, *quiet, *(incidents(scenario, troubled, count, rule) if count else ())]


def _duration(time):
    return "never" if time == np.inf else format_duration(int(time)) if time > 0 else "-"


def _bare(_, gauge):
    return gauge


@click.command()
@click.option("--months", default=6, help="Of traffic without incidents, for each row.")
@click.option("--incidents", "count", default=20, help="For each row, or thrice that if brief.")
@click.option("--seed", default=2, help="The detectors were tuned on 0.")
@click.option("--only", multiple=True, help="The rows whose name holds this.")
@click.option("--bare", is_flag=True, help="Take the gauges as they are, without promtool.")
def main(months, count, seed, only, bare):
    logging.disable()
    heads = ["Traffic", f"False pages in {months} months", "False tickets", "Median time to alert"]
    heads += ["to page", "19 in 20 alerted by", "Incidents with 0 / 1 / more pages", "Ends after"]
    print("| " + " | ".join(heads) + " |\n" + "|---" * len(heads) + "|")
    chosen = [
        n for n, candidate in enumerate(SCENARIOS) if any(t in candidate.name for t in only or [""])
    ]
    measure = partial(row, months, count, seed, _bare if bare else shipped_rule)
    with Pool() as pool:
        for cells in pool.imap(measure, chosen):
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
