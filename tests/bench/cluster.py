"""What a cluster costs against a single daemon: CPU at each stage, bytes, and a restore's time.

Each task has a node to itself, so a stage's CPU includes that node's following of the monitor.
"""

import json
import re
import time
from collections import Counter

import numpy as np
from confluent_kafka import Producer

from tests.bench import traffic
from tests.bench.flink.backlogs import PARTITIONS, Backlog
from tests.bench.measure import cpu_seconds, resident_mb, scraped
from tests.cluster.nodes import Nodes, wipe
from tests.kafka.running import soon
from tests.kafka.traffic import Gate
from tests.operating.daemon import WITH_ALL
from tests.servers.evald import Evald
from tests.servers.kafka import Broker

PAIRS = 2_000_000
EVENTS = 2 * PAIRS
IDLE_MONITORS = 100
# So that a topic's folder still shows all that went through it.
_KEEPING_ALL = {"log.retention.check.interval.ms": 10**9, "log.cleaner.backoff.ms": 10**9}


def cluster(folder):
    with Broker(folder / "kafka", _KEEPING_ALL) as broker:
        topics, gate, cost = _gated_backlog(broker)
        config = {"kafka": {"bootstrap_servers": broker.bootstrap}, "monitors": _monitors(topics)}
        with Evald(folder / "single", config) as single:
            soon(lambda: scraped(single, "evald_source_up"))
            [whole] = _cpu_for_each_event([single], gate, cost)
        yield f"a single daemon: {whole:.2f} µs an event; input {_bytes(broker, *topics):.0f} bytes"
        for shards in (1, 2, 4):
            yield from _sharded(folder / str(shards), broker, shards, whole)


def idle_cluster(folder):
    monitors = {f"m{number}": WITH_ALL for number in range(IDLE_MONITORS)}
    with (
        Broker(folder / "kafka") as broker,
        Nodes(folder, broker.bootstrap, 1, **monitors) as nodes,
    ):
        nodes.settled(*(node.start() for node in nodes))
        time.sleep(10)
        before = sum(map(cpu_seconds, nodes))
        time.sleep(30)
        share, size = (sum(map(cpu_seconds, nodes)) - before) / 30, sum(map(resident_mb, nodes))
    yield f"{IDLE_MONITORS} idle monitors on three nodes: {share:.0%} of a core, {size:.0f} MB"


def cluster_bytes(folder):
    """Counts what one node writes to Kafka for a monitor with many series and little traffic."""
    slices = ["country", "merchant", "app"]
    past = Backlog(200_000, {"slices": slices}, versions=3, step_ms=200, label_lag=50, slice_skew=0)
    with Broker(folder / "kafka", _KEEPING_ALL) as broker:
        topics = broker.create_topic(PARTITIONS), broker.create_topic(PARTITIONS)
        past.fill(broker, topics)
        monitor = _monitors(topics)["bench"] | past.monitor
        with Nodes(folder, broker.bootstrap, 1, bench=monitor) as nodes:
            node = nodes.all[0].start()
            soon(lambda: scraped(node, r'evald_pairs\{.*"24h"') == past.pairs)
            time.sleep(5)
            series = len(node.scrape().samples)
            for pairs_a_second, seconds in [(5, 90), (0, 45)]:
                before = _log_bytes(broker, f"{nodes.name}.*", "__transaction_state")
                _trickle(broker, topics, slices, pairs_a_second, seconds)
                rate = (
                    _log_bytes(broker, f"{nodes.name}.*", "__transaction_state") - before
                ) / seconds
                yield (
                    f"{series:,} series, {pairs_a_second} pairs a second: {rate:,.0f} bytes a "
                    f"second, or {rate * 86_400 / 1e9:.2f} GB a day"
                )


def _trickle(broker, topics, slices, pairs_a_second, seconds):
    producer, rng = Producer({"bootstrap.servers": broker.bootstrap}), np.random.default_rng(1)
    for second in range(seconds):
        for number, (is_fraud, score, amount) in enumerate(
            zip(*traffic.draw(pairs_a_second, rng), strict=True)
        ):
            id = f"{second}-{number}"
            prediction = {name: f"{name} {rng.integers(100)}" for name in slices}
            prediction |= {"id": id, "score": score, "amount": amount}
            producer.produce(topics[0], json.dumps(prediction | {"version": f"v{number % 3 + 1}"}))
            outcome = {"id": id, "label": "fraud" if is_fraud else "legit"}
            producer.produce(topics[1], json.dumps(outcome))
        producer.flush()
        time.sleep(1)


def _sharded(folder, broker, shards, whole):
    topics, gate, cost = _gated_backlog(broker)
    with Nodes(folder, broker.bootstrap, shards, **_monitors(topics)) as nodes:
        nodes.cluster["session_timeout"] = "30s"
        count = 1 if shards == 1 else 2 * shards + 1
        nodes.all = [Evald(folder / str(number), nodes.config) for number in range(count)]
        ports = nodes.settled(*(node.start() for node in nodes))
        roles = {port: task.partition("-")[0] for (_, task), port in ports.items()}
        stages = Counter()
        for node, cpu in zip(nodes, _cpu_for_each_event(nodes.all, gate, cost), strict=True):
            stages[roles[node.port]] += cpu
        by_stage = ", ".join(f"{role} {cpu:.2f}" for role, cpu in sorted(stages.items()))
        sent = [_bytes(broker, f"{nodes.name}.bench.{kind}") for kind in ("batches", "state")]
        yield (
            f"{shards} shards: {by_stage}; {stages.total():.2f} µs an event in all, "
            f"{stages.total() / whole:.2f} times a single daemon's; "
            f"{sent[0]:.0f} bytes an event in batches, {sent[1]:.1f} of state"
        )
        if shards == 1:
            for disk, prepare in [("its disk", lambda node: None), ("no disk", wipe)]:
                yield f"{PAIRS:,} ids restored with {disk}: {_restore(nodes, prepare):.1f} s"


def _monitors(topics):
    sources = {"predictions": {"topic": topics[0]}, "outcomes": {"topic": topics[1]}}
    return {"bench": traffic.MONITOR | sources}


def _gated_backlog(broker):
    """Nothing of it can be read until the gate is removed, so no start-up is counted."""
    topics = broker.create_topic(PARTITIONS), broker.create_topic(PARTITIONS)
    gate = Gate(broker.bootstrap, topics, [PARTITIONS] * 2)
    return topics, gate, Backlog(PAIRS).fill(broker, topics)


def _cpu_for_each_event(processes, gate, cost):
    before = list(map(cpu_seconds, processes))
    gate.remove()
    while scraped(processes[0], r'evald_pairs\{.*"24h"') < PAIRS:
        time.sleep(0.25)
    after = list(map(cpu_seconds, processes))
    assert abs(scraped(processes[0], r'evald_cost\{.*"24h"') / cost - 1) < 1e-9
    return [(later - earlier) / EVENTS * 1e6 for earlier, later in zip(before, after, strict=True)]


def _bytes(broker, *topics):
    return _log_bytes(broker, *topics) / EVENTS


def _log_bytes(broker, *topics):
    logs = (log for topic in topics for log in broker.folder.glob(f"data/{topic}-*/*.log"))
    return sum(log.stat().st_size for log in logs)


def _restore(nodes, prepare):
    [node] = nodes
    node.stop()
    prepare(node)
    start = len(node.log)
    node.start()
    return float(soon(lambda: re.search(r"restored in (\S+) s", node.log[start:]))[1])
