"""`--every`: a row for each period, or a history that Prometheus can load."""

import csv
import io
import random
import re

import pytest

from evald.replay import halves
from tests.replay.command import configure, evald, words

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

START, WEEK = 1_699_488_000, 7 * 86_400  # a Thursday, where weeks from the epoch begin


def test_the_table_has_a_row_a_week_with_that_weeks_pairs_alone():
    errors = {0: 1, 1: 4, 3: 2}  # in ten
    rows = [
        {"time": START + week * WEEK + n * 50_000, "score": 0.1, "label": int(n < wrong)}
        for week, wrong in errors.items()
        for n in range(10)
    ]
    text = words(evald("replay", configure(rows), "--every", "7d").stdout)
    assert re.findall(r"(2023-\d\d-\d\d) (\S+)(?: ± \S+)? (\S+) (\S+)", text) == [
        ("2023-11-09", "0.1", "1", "10"),
        ("2023-11-16", "0.4", "4", "10"),
        ("2023-11-23", "-", "0", "0"),
        ("2023-11-30", "0.2", "2", "10"),
    ]


def csv_rows(*arguments):
    return list(csv.DictReader(io.StringIO(evald("replay", *arguments, "--format", "csv").stdout)))


@pytest.mark.parametrize("by", ["label", "prediction"])
def test_csv_has_exact_periods_of_any_age_that_add_up_through_corrections(by):
    chance = random.Random(0)
    made = [{"id": n, "time": START + 9 * n, "score": chance.random()} for n in range(1600)]
    told = [
        {"id": p["id"], "time": p["time"] + 60, "label": int(chance.random() < p["score"])}
        for p in made
    ]
    options = [configure(made, told, windows=["1h"]), "--every", "10m", "--format", "openmetrics"]

    def points(least_steps_saved):
        monkeypatch.setattr(halves, "LEAST_STEPS_SAVED", least_steps_saved)
        lines = [line for line in evald("replay", *options).stdout.splitlines() if line[0] != "#"]
        return {(name, at): float(value) for name, value, at in (x.rsplit(" ", 2) for x in lines)}

    monkeypatch.setattr(halves, "usable_cores", lambda: cores)
    whole = points(10**6)
    assert any("estimated" in name for name, _ in whole)
    assert points(1) == pytest.approx(whole)
