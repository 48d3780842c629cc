"""False pages, and time to page, of the real spike detector behind the shipped rule.

    python -m tests.bench.alerts [--months 6] [--incidents 60] [--only TEXT]

Prints the table in docs/alerts.md. Everything is seeded, and nothing depends on the machine.
"""

import zlib
from functools import partial
from multiprocessing import Pool

import click
import numpy as np
from evald.views.detectors.spikes import Spikes

from evald.times import DAY, HOUR, MINUTE, format_duration
from tests.alerts.watch import Watch, spikes_in
from tests.bench.alert_rules import plain_rule, shipped_rule
from tests.bench.alert_scenarios import SCENARIOS

MONTH = 30 * DAY


def simulate(scenario, rng, starts, end):
    """For each minute from a cold start, whether the shipped rule and the plain one fire."""
    predictions, reports = scenario.stream(rng, starts, end)
    watch = Watch(lambda *given: [Spikes(*given)], **scenario.keys)
    gauge = watch.follow(end, predictions, reports)
    return shipped_rule(gauge), plain_rule(reports, watch.costs, len(gauge))


def false_pages(scenario, rng, months):
    runs = -(-months * MONTH // scenario.quiet_run)
    firings = [simulate(scenario, rng, [], scenario.quiet_run) for _ in range(runs)]
    pages = np.sum([[spikes_in(rule) for rule in rules] for rules in firings], axis=0)
    months = runs * scenario.quiet_run // MONTH
    plain = "-" if "default_label" in scenario.keys else f"{pages[1] / months:,.0f}"
    return [f"{pages[0] / months:.2g} ({pages[0]} in {months} months)", plain]


def incidents(scenario, rng, count):
    """They begin at all times of day, with at least twice their length of calm between them."""
    slot = 3 * scenario.lasts + 7 * HOUR + 11 * MINUTE
    delays, pages, tails = [], [], []
    for _ in range(-(-count // scenario.incidents_a_run)):
        slots = scenario.history + slot * np.arange(scenario.incidents_a_run + 1)
        slots += rng.integers(1440) * MINUTE
        starts = slots[:-1]
        firing, _ = simulate(scenario, rng, starts.tolist(), slots[-1])
        for start, end in zip(starts, slots[1:], strict=True):
            during = firing[start // MINUTE : end // MINUTE]
            pages.append(spikes_in(during))
            delays.append((during.argmax() + 1) * MINUTE if during.any() else np.inf)
            if during.any():
                tails.append((len(during) - during[::-1].argmax()) * MINUTE - scenario.lasts)
    pages = np.array(pages)
    return [
        _duration(np.quantile(delays, 0.5, method="higher")),
        _duration(np.quantile(delays, 0.9, method="higher")),
        " / ".join(str(n.sum()) for n in (pages == 0, pages == 1, pages > 1)),
        _duration(np.median(tails)) if tails else "-",
    ]


def row(months, count, index):
    scenario = SCENARIOS[index]
    calm, troubled = np.random.default_rng(zlib.crc32(scenario.name.encode())).spawn(2)
    quiet = false_pages(scenario, calm, months) if scenario.has_own_quiet else ["", ""]
    return [scenario.name, *quiet, *incidents(scenario, troubled, count)]


def _duration(time):
    return "never" if time == np.inf else format_duration(int(time)) if time > 0 else "-"


@click.command()
@click.option("--months", default=6, help="Of traffic without incidents, for each row.")
@click.option("--incidents", "count", default=60, help="For each row.")
@click.option("--only", default="", help="The rows whose name holds this.")
def main(months, count, only):
    heads = ["Traffic", "False pages in 30 days", "Plain rule's", "Median time to page"]
    heads += ["9 in 10 within", "Incidents with 0 / 1 / more pages", "Median time to resolve"]
    print("| " + " | ".join(heads) + " |\n" + "|---" * len(heads) + "|")
    chosen = [index for index, scenario in enumerate(SCENARIOS) if only in scenario.name]
    with Pool() as pool:
        for cells in pool.imap(partial(row, months, count), chosen):
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
