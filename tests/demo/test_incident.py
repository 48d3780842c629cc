"""The demo's story, played through the real decoder and engine on a fake clock."""

from types import SimpleNamespace

import pytest

from evald.config.root import Address
from evald.demo import feed
from evald.demo.config import NAME, demo_config
from evald.demo.traffic import FAILING_STATION, HISTORY, Traffic
from evald.export.prometheus import render
from evald.pipeline import Pipeline
from evald.snapshot import Snapshot
from evald.state.keyspace import Keyspace
from evald.state.store import MemoryStore
from evald.times import DAY, HOUR, MINUTE, SECOND
from tests.servers.evald import parse_scrape

NOW = 20_000 * DAY + 7 * HOUR + 1234 * SECOND


@pytest.fixture(scope="module")
def scrapes():
    """By the time since the demo was started."""
    monitor = demo_config(Address("127.0.0.1", 0)).monitors[NAME]
    pipeline = Pipeline(NAME, monitor, Keyspace(MemoryStore()))
    traffic = Traffic(NOW, HISTORY)
    traffic.plan_incident(NOW)
    demo = feed.DemoFeed(monitor, traffic, on_live=lambda: None)
    wall = SimpleNamespace(time=NOW)
    scrapes = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(feed, "wall_clock", lambda: wall.time)
        history = range(-HISTORY + HOUR, 0, HOUR)
        live = [*range(0, 2 * MINUTE, 15 * SECOND), *range(2 * MINUTE, 31 * MINUTE, 2 * MINUTE)]
        for elapsed in [*history, *live]:
            wall.time = NOW + elapsed
            while pipeline.clock < wall.time:
                delivery = demo.poll(0)
                pipeline.apply(delivery.events, delivery.bookmark.clock)
            scrapes[elapsed] = parse_scrape(render(Snapshot([pipeline.snapshot()])))
    return scrapes


def cost(scrape, window):
    return scrape.value("evald_paid_expected_cost", window=window)


def test_the_windows_are_full_at_the_start(scrapes):
    start = scrapes[0]
    for window, seconds in {"5m": 300, "1h": 3600, "24h": 86_400}.items():
        assert start.value("evald_window_observed_ratio", window=window) == 1
        assert start.value("evald_paid_pairs", window=window) == pytest.approx(seconds / 2, 0.25)
    assert not any(sample.value for sample in start.series("evald_rejected_events_total"))


def test_the_model_is_worth_having_and_within_budget_at_the_start(scrapes):
    start = scrapes[0]
    assert cost(start, "24h") < start.value("evald_paid_baseline_cost", window="24h") / 2
    assert cost(start, "1h") < start.value("evald_cost_budget")


def test_the_detector_is_quiet_before_the_incident(scrapes):
    before = [scrape for elapsed, scrape in scrapes.items() if elapsed <= 20 * SECOND]
    assert {scrape.value("evald_cost_spike") for scrape in before} == {0}


def test_the_cost_jumps_within_a_minute(scrapes):
    assert cost(scrapes[MINUTE], "5m") > 5 * cost(scrapes[0], "24h")


def test_the_detector_sees_the_spike_and_names_the_station(scrapes):
    during = scrapes[2 * MINUTE]
    assert during.value("evald_cost_spike") == 1
    assert [s.labels["value"] for s in during.series("evald_cost_spike_slice")] == [FAILING_STATION]


def test_the_shadow_does_better(scrapes):
    assert scrapes[4 * MINUTE].value("evald_cost_difference_high", window="5m") < 0


def test_the_incident_ends(scrapes):
    after = scrapes[30 * MINUTE]
    assert cost(after, "5m") < 3 * cost(scrapes[0], "24h")
    assert after.value("evald_cost_spike") == 0
