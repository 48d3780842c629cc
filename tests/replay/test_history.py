"""`--every`: a row for each period, or a history that Prometheus can load."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.replay.command import configure, evald, words
from tests.servers.programs import require
from tests.servers.prometheus import Prometheus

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
        ("2023-11-23", "-", "-", "0"),
        ("2023-11-30", "0.2", "2", "10"),
    ]


def test_openmetrics_backfills_a_real_prometheus(tmp_path):
    version = 'a "b"\\c\nd'
    rows = [
        {"time": START + 10 * n + 5, "score": 0.1, "label": int(n >= 180), "version": version}
        for n in range(360)
    ]
    history = evald("replay", configure(rows), "--every", "1m", "--format", "openmetrics").stdout
    Path("history.txt").write_text(history)
    prometheus = Prometheus(tmp_path, [])
    load = [require("promtool"), "tsdb", "create-blocks-from", "openmetrics", "history.txt"]
    subprocess.run([*load, prometheus.data], check=True, capture_output=True)

    with prometheus:
        period = {"start": START + 1740, "end": START + 2100, "step": 120}
        [series] = prometheus.api("query_range", query='evald_cost{window="5m"}', **period)[
            "result"
        ]
        read = 'increase(evald_read_events_total{stream="predictions"}[10m])'
        assert prometheus.value(read, time=START + 1800) == pytest.approx(60)
    assert series["metric"]["version"] == version
    assert [float(value) for _, value in series["values"]] == [0, 6, 18, 30]


@pytest.mark.parametrize(
    ("times", "why"), [([None], "--every needs times"), ([START - 99 * WEEK, START], "the limit")]
)
def test_steps_that_cannot_be_taken_are_refused(times, why):
    config = configure([{"time": time, "score": 0.1, "label": 0} for time in times])
    assert why in words(evald("replay", config, "--every", "1s", exits=1).stderr)
