"""When a shipped rule fires, given its gauge's value for each minute."""

import re
import tempfile
from itertools import groupby
from pathlib import Path

import numpy as np

from tests.alerts import promtool

_ALERTS = {
    "cost_spike": "EvaldCostSpike",
    "cost_rise": "EvaldCostRising",
    "decision_shift": "EvaldDecisionsShifted",
}


def shipped_rule(kind, gauge):
    """The minutes in which promtool has the alert firing."""
    # Stretches more than an hour from any change are cut out: they take promtool minutes.
    steps = np.diff(gauge, prepend=False)
    (near,) = (np.convolve(steps, np.ones(121))[60:-60] > 0).nonzero()
    if not len(near):
        return gauge
    values = " ".join(
        f"{value:d}+0x{len(list(run)) - 1}" for value, run in groupby(gauge[near].tolist())
    )
    (group,) = (
        g for g in promtool.read(promtool.RULES)["groups"] if g["name"] == "evald-incidents"
    )
    for rule in group["rules"]:
        rule.pop("annotations", None)  # their templates take most of the time
    now = f'ALERTS{{alertstate="firing",alertname="{_ALERTS[kind]}"}}'
    changes = f"({now} unless {now} offset 1m) or ({now} offset 1m unless {now})"
    group["rules"].append({"record": "change", "expr": f'count_values("at", timestamp({changes}))'})
    span = f"{len(near) - 1}m"
    test = {
        "interval": "1m",
        "input_series": [{"series": f'evald_{kind}{{monitor="m"}}', "values": values}],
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
