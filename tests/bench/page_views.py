"""Times the requests of the page's views on 400 days of history, in a backlog and after it."""

import json
import time
from dataclasses import replace
from statistics import median
from urllib.parse import urlencode
from urllib.request import urlopen

from tests.bench import traffic
from tests.bench.flink.backlogs import BACKLOGS, PARTITIONS
from tests.bench.measure import scraped
from tests.servers.evald import Evald
from tests.servers.kafka import Broker

DAYS, PAIRS_A_DAY = 400, 500
BACKLOG = replace(BACKLOGS["sliced"], pairs=3_000_000)
HISTORY = replace(
    BACKLOG,
    pairs=DAYS * PAIRS_A_DAY,
    step_ms=86_400_000 // PAIRS_A_DAY,
    label_lag=10,
    ended_ms_ago=3 * 3_600_000,
    seed=1,
)
# Every view asks for the summary. These two then ask for more.
VIEWS = {
    "summary, performance, segments, incidents or feed": [],
    "inputs": ["inputs?"],
    "versions": [f"chart?version=v{number}&" for number in (1, 2, 3)],
}
READER_PAUSE_SECONDS = 3


def page_views(folder):
    with Broker(folder / "kafka") as broker:
        topics = broker.create_topic(PARTITIONS), broker.create_topic(PARTITIONS)
        sources = {"predictions": {"topic": topics[0]}, "outcomes": {"topic": topics[1]}}
        monitor = traffic.MONITOR | sources | BACKLOG.monitor | {"features": ["amount"]}
        config = {"kafka": {"bootstrap_servers": broker.bootstrap}, "monitors": {"bench": monitor}}
        HISTORY.fill(broker, topics)
        BACKLOG.fill(broker, topics)
        with Evald(folder / "evald", config) as evald:

            def events_read():
                return scraped(evald, "evald_read_events_total")

            while events_read() < 2 * HISTORY.pairs:
                time.sleep(0.2)
            all_events = 2 * (HISTORY.pairs + BACKLOG.pairs)
            in_backlog = _time_views(evald, lambda rounds: events_read() < all_events)
            afterward = _time_views(evald, lambda rounds: rounds < 2)
    for view in VIEWS:
        yield (
            f"{view}: in a backlog {median(in_backlog[view]):.2f} s, and at worst "
            f"{max(in_backlog[view]):.2f} s of {len(in_backlog[view])}; "
            f"afterward {median(afterward[view]):.2f} s"
        )


def _time_views(evald, goes_on):
    seconds, rounds = {view: [] for view in VIEWS}, 0
    while goes_on(rounds):
        for view, parts in VIEWS.items():
            started = time.perf_counter()
            _get(evald, "page.json")
            report = _get(evald, "page/bench/summary?last=all")["report"]
            span = urlencode({"from": report["start"], "to": report["end"]})
            for part in parts:
                _get(evald, f"page/bench/{part}{span}")
            seconds[view].append(time.perf_counter() - started)
            time.sleep(READER_PAUSE_SECONDS)
        rounds += 1
    return seconds


def _get(evald, path):
    with urlopen(f"{evald.url}/{path}", timeout=60) as reply:
        return json.load(reply)
