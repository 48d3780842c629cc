"""When a rule fires, given a value for each minute: the shipped rule, and the plain one."""

import re
import tempfile
from itertools import groupby
from pathlib import Path

import numpy as np

from evald.times import MINUTE
from tests.alerts import promtool
from tests.alerts.traffic import START


def shipped_rule(gauge):
    """The minutes in which promtool has EvaldCostSpike firing, for this evald_cost_spike."""
    # Stretches more than an hour from any change are cut out: they take promtool minutes.
    steps = np.diff(gauge, prepend=False)
    (near,) = (_sliding_sum(np.append(steps, np.zeros(60)), 121)[60:] > 0).nonzero()
    if not len(near):
        return gauge
    values = " ".join(
        f"{value:d}+0x{len(list(run)) - 1}" for value, run in groupby(gauge[near].tolist())
    )
    (group,) = (g for g in promtool.read(promtool.RULES)["groups"] if g["name"] == "evald-spike")
    del group["rules"][-1]["annotations"]  # their templates take most of the time
    now, before = 'ALERTS{alertstate="firing"}', 'ALERTS{alertstate="firing"} offset 1m'
    changes = f"({now} unless {before}) or ({before} unless {now})"
    group["rules"].append({"record": "change", "expr": f'count_values("at", timestamp({changes}))'})
    span = f"{len(near) - 1}m"
    test = {
        "interval": "1m",
        "input_series": [{"series": 'evald_cost_spike{monitor="m"}', "values": values}],
        # promtool has no way to ask, but where a test expects nothing it prints what it got.
        "promql_expr_test": [{"expr": f"last_over_time(change[{len(near)}m])", "eval_time": span}],
    }
    with tempfile.TemporaryDirectory() as name:
        rules = promtool.write(Path(name, "rules.yml"), {"groups": [group]})
        suite = {"rule_files": [str(rules)], "evaluation_interval": "1m", "tests": [test]}
        result = promtool.run_tests(promtool.write(Path(name, "test.yml"), suite))
    seconds = re.findall(r'at="([0-9]+)"', result.stdout + result.stderr)
    assert seconds, result
    flips = near[[int(second) // 60 for second in seconds]]
    return np.bincount(flips, minlength=len(gauge)).cumsum() % 2 == 1


def plain_rule(reports, costs, minutes):
    """The cost of an event over 5 minutes is above 1.5 times the day's, for 2 minutes."""
    cell = (reports.actual, reports.decision)
    cost = reports.weight * (costs.fixed[cell] + costs.per_amount[cell] * reports.amount)
    minute = (reports.now - START) // MINUTE
    paid, weight = (np.bincount(minute, x, minutes)[:minutes] for x in (cost, reports.weight))
    with np.errstate(invalid="ignore", divide="ignore"):
        short, day = (_sliding_sum(paid, n) / _sliding_sum(weight, n) for n in (5, 1440))
    return _sliding_sum(short > 1.5 * day, 3) == 3


def _sliding_sum(values, length):
    return np.convolve(values, np.ones(length))[: len(values)]
