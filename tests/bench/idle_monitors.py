"""Many Kafka monitors that have had traffic, and now have none."""

import gzip
import json
import re
import time
from urllib.request import Request, urlopen

import numpy as np
from confluent_kafka import Producer

from evald import limits
from tests.bench import traffic
from tests.bench.measure import cpu_seconds, resident_mb
from tests.servers.evald import Evald
from tests.servers.kafka import Broker

PAIRS = 1000
HOURS = 12  # over which they came
SECONDS, SCRAPE_EVERY = 60, 15


def idle_monitors(folder):
    """A third each had their last pair just now, two hours ago and two days ago."""
    count = min(500, limits.MONITORS)
    with Broker(folder / "kafka") as broker:
        sources = [_fill(broker, hours_ago) for hours_ago in (0, 2, 48)]
        monitors = {f"m{n}": traffic.MONITOR | sources[n % 3] for n in range(count)}
        config = {"kafka": {"bootstrap_servers": broker.bootstrap}, "monitors": monitors}
        with Evald(folder, config) as evald:
            while _values(_scrape(evald), "evald_read_events_total").sum() < 2 * PAIRS * count:
                time.sleep(3)
            started, used, lag, peak = time.time(), cpu_seconds(evald), 0, 0
            for turn in range(1, SECONDS // SCRAPE_EVERY + 1):
                time.sleep(max(0, started + turn * SCRAPE_EVERY - time.time()))
                asked, text = time.time(), _scrape(evald)
                lag = max(lag, asked - _values(text, "evald_clock_timestamp_seconds").min())
                peak = max(peak, resident_mb(evald))
            share = (cpu_seconds(evald) - used) / (time.time() - started)
    in_a_day = _values(text, r'evald_pairs\{.*window="24h"')
    assert sorted(in_a_day) == sorted(PAIRS * (n % 3 < 2) for n in range(count))
    assert _values(text, "evald_source_up").sum() == count
    yield f"{count} monitors: {share:.1%} of a core, {peak:.0f} MB resident"
    yield f"a scrape has {text.count(chr(10)):,} lines; the oldest clock was {lag:.0f} s behind"


def _fill(broker, hours_ago):
    topics = {stream: broker.create_topic() for stream in ("predictions", "outcomes")}
    producer = Producer({"bootstrap.servers": broker.bootstrap})
    end = time.time() - 3600 * hours_ago
    times = np.linspace(end - 3600 * HOURS, end, 2 * PAIRS) * 1000
    columns = (column.tolist() for column in traffic.draw(PAIRS, np.random.default_rng(0)))
    for id, (is_fraud, score, amount) in enumerate(zip(*columns, strict=True)):
        events = [{"score": score, "amount": amount}, {"label": "fraud" if is_fraud else "legit"}]
        for topic, event, at in zip(topics.values(), events, times[2 * id :], strict=False):
            producer.produce(topic, json.dumps({"id": id} | event), timestamp=int(at))
    producer.flush()
    return {stream: {"topic": topic} for stream, topic in topics.items()}


def _scrape(evald):
    """Compressed, as Prometheus asks for it."""
    request = Request(f"{evald.url}/metrics", headers={"Accept-Encoding": "gzip"})
    with urlopen(request, timeout=60) as reply:
        return gzip.decompress(reply.read()).decode()


def _values(text, pattern):
    return np.array(re.findall(rf"^{pattern}.* (\S+)$", text, re.M), float)
