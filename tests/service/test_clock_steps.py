"""A step of the machine's clock ends no wait until it has lasted."""

import time

import httpx
import pytest

from evald.clock import LONGEST_DOUBT, SteadyClock
from evald.times import DAY, HOUR, SECOND
from tests.servers.evald import Evald
from tests.servers.programs import eventually

YEAR = 365 * DAY
# Adds to the machine's clock the microseconds that a file says.
STEPPED = """
import pathlib, time
real, step = time.time_ns, pathlib.Path(__file__).with_name("step")
time.time_ns = lambda: real() + 1000 * int(step.read_text())
"""


class Machine:
    def __init__(self):
        self.elapsed = self.step = 0
        self.clock = SteadyClock(lambda: self.elapsed + self.step, lambda: self.elapsed)

    def error_after(self, duration, step):
        self.step = step
        self.clock.now()
        self.elapsed += duration
        return self.clock.now() - self.elapsed


@pytest.mark.parametrize("step", [YEAR, -YEAR, HOUR])
def test_a_step_is_followed_only_once_it_has_lasted(step):
    machine = Machine()
    assert machine.error_after(LONGEST_DOUBT - 1, step) == 0
    assert machine.error_after(1, 0) == 0
    assert machine.error_after(LONGEST_DOUBT - 1, step) == 0
    assert machine.error_after(1, step) == machine.clock.recent_step() == step
    machine.error_after(HOUR, step)
    assert machine.clock.recent_step() == 0


def test_small_corrections_are_followed_soon():
    machine = Machine()
    assert machine.error_after(0, SECOND // 2) == SECOND // 2
    assert machine.error_after(5 * SECOND, 5 * SECOND) == 5 * SECOND


def test_a_year_ahead_for_a_moment_expires_nothing_even_across_a_restart(tmp_path):
    def step(size):
        (tmp_path / "next").write_text(str(size))
        (tmp_path / "next").replace(tmp_path / "step")

    def check_that_all_wait():
        scrape = evald.scrape()
        assert scrape.value("evald_waiting_events", stream="predictions") == 10
        assert scrape.value("evald_clock_timestamp_seconds") <= time.time()

    step(0)
    (tmp_path / "sitecustomize.py").write_text(STEPPED)
    monitor = {"predictions": {"http": True}, "outcomes": {"http": True}, "wait": "1h"}
    evald = Evald(tmp_path, {"monitors": {"m": monitor}})
    evald.environment = {"PYTHONPATH": str(tmp_path)}
    with evald:
        events = [{"id": id, "score": 0.9} for id in range(10)]
        httpx.post(f"{evald.url}/v1/m/predictions", json=events, timeout=30).raise_for_status()
        step(YEAR)
        eventually(lambda: evald.scrape().value("evald_clock_step_seconds") > YEAR / SECOND - 1)
        eventually(lambda: evald.scrape().value("evald_read_events_total", stream="predictions"))
        check_that_all_wait()
        assert "clock stepped 36" in evald.log

        evald.stop()
        evald.launch()
        eventually(lambda: "to see whether the clock holds" in evald.log, 120)
        step(0)
        eventually(evald.is_ready, 120)
        check_that_all_wait()
