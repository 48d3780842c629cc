"""Tests that a backlog gives the same events in large deliveries, and with workers that decode."""

import socket

import psutil
import pytest

from evald import process
from evald.kafka.feed import decoding, partition_set
from evald.kafka.feed.decoding import DecoderPool
from tests.kafka.reading import (
    Reading,
    config,
    digests,
    labels,
    monitor,
    now_ms,
    parse_config,
    scores,
)

IDS = range(3000)


@pytest.fixture
def pool_for(monkeypatch):
    """Returns a function that creates the pool of a machine with five cores."""
    monkeypatch.setattr(decoding, "available_cores", lambda: 5)
    monkeypatch.setattr(partition_set, "MAX_RELEASE_RECORDS", 200)
    pools = []

    def pool_for(settings):
        pools.append(DecoderPool(parse_config(settings)))
        return pools[-1]

    yield pool_for
    for pool in pools:
        pool.stop_workers_idle_for(0)


def workers():
    return [p for p in psutil.Process().children() if decoding.__name__ in p.cmdline()]


def backlog(kafka, extra=()):
    predictions, outcomes = kafka.create_topic(3), kafka.create_topic(2)
    first = now_ms() - 3_600_000
    for topic, messages in [(predictions, [*scores(IDS), *extra]), (outcomes, labels(IDS))]:
        kafka.produce(topic, messages, timestamps_ms=range(first, first + len(messages)))
    return config(kafka, m=monitor(predictions, outcomes))


def test_workers_give_the_readers_own_events_and_rejections_and_end_when_idle(kafka, pool_for):
    settings = backlog(kafka, extra=[b"{broken"])
    pool = pool_for(settings)
    alone, helped = Reading(settings).catch_up(), Reading(settings, pool=pool).catch_up()
    assert helped.predicted == digests(IDS)
    assert helped.events.predictions.tobytes() == alone.events.predictions.tobytes()
    assert helped.events.outcomes.tobytes() == alone.events.outcomes.tobytes()
    assert [rejection.reason for rejection in helped.events.rejections] == ["malformed"]
    assert helped.source_position.positions == alone.source_position.positions
    # Each round releases 200 records, and a delivery combines many rounds.
    assert max(len(delivery.events) for delivery in alone.deliveries) > 1000

    assert 1 <= len(workers()) <= pool.size == 3
    pool.stop_workers_idle_for(0)
    assert not workers()


def test_no_offset_is_passed_while_a_worker_cannot_reach_the_registry(kafka, pool_for):
    topic = kafka.create_topic()
    kafka.produce(topic, [b"\0\0\0\0\7body"] * 1000)
    with socket.create_server(("127.0.0.1", 0)) as closed:
        registry = {"url": f"http://127.0.0.1:{closed.getsockname()[1]}"}
    settings = config(kafka, m=monitor(topic)) | {"schema_registry": registry}
    reading = Reading(settings, pool=pool_for(settings))
    assert "registry" in reading.problem()
    assert workers()
    assert reading.events.is_empty
    assert not reading.source_position.positions


@pytest.mark.parametrize(("limit", "cores"), [("max 100000", 64), ("150000 100000", 2)])
def test_a_containers_cpu_limit_bounds_the_cores(limit, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(f"{limit}\n")
    monkeypatch.setattr(process, "_CPU_LIMIT_FILE", tmp_path / "cpu.max")
    monkeypatch.setattr(process.os, "sched_getaffinity", lambda _: range(64))
    assert process.available_cores() == cores
