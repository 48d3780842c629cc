"""Tests that the windows of a backlog are right, though they get their rows late."""

import random

import pytest

from evald import limits
from evald.summaries import buffer, windows
from tests.simulation.rig import Rig, outcome, prediction

SETTINGS = {
    "windows": ["5m", "1h", {"name": "last", "pairs": 50}, "all"],
    "slices": ["shop"],
    "wait": "1h",
}


def batches(seed):
    """Yields a minute of events at a time, with corrections and ever new versions."""
    rng = random.Random(seed)
    for minute in range(40):
        events = []
        for number in range(10):
            at, id = 60 * minute + 6 * number, 10 * minute + number
            context = {"version": f"v{minute // 4}", "shop": rng.choice("abcdef")}
            events.append(prediction(at, id, rng.random(), **context))
            events.append(outcome(at + 1, rng.randint(max(id - 80, 0), id), rng.randrange(2)))
        yield events


@pytest.mark.parametrize("seed", range(3))
def test_delayed_rows_give_the_same_metrics_and_skip_the_buckets_that_they_have_left(
    seed, monkeypatch
):
    monkeypatch.setattr(limits, "VERSIONS", 3)
    monkeypatch.setattr(limits, "SLICE_VALUES", 4)
    monkeypatch.setattr(buffer, "_FULL_ROWS", 1)
    started, start_bucket = [], windows.Buckets._start_bucket
    monkeypatch.setattr(
        windows.Buckets, "_start_bucket", lambda self: started.append(self) or start_bucket(self)
    )

    def run(max_delayed_bytes):
        monkeypatch.setattr(buffer, "_MAX_DELAYED_BYTES", max_delayed_bytes)
        started.clear()
        rig = Rig(**SETTINGS)
        for events in batches(seed):
            rig.send(*events)
        return dict(rig.figures()), len(started)

    (at_once, all_buckets), (delayed, fewer_buckets) = run(0), run(2**26)
    assert delayed == pytest.approx(at_once)
    assert fewer_buckets < all_buckets / 2
