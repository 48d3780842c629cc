"""Provides the Kafka tests' configs and events, and runs a monitor's reader in the test's process.

Tests build evald's Kafka settings, clients and positions through this module, so that they do not
depend on where those are defined.
"""

import time
from contextlib import closing

import numpy as np

from evald.clock import wall_clock
from evald.config.kafka import Kafka
from evald.config.root import Config
from evald.kafka import partition
from evald.kafka.client import BrokerClient
from evald.kafka.feed.reader import MonitorReader
from evald.model.events import Events
from evald.model.source import Gap, SourcePosition
from evald.times import NO_TIME, SECOND
from tests.decode.digest import id_digest

START = SourcePosition(NO_TIME, {})


def now_ms():
    return int(time.time() * 1000)


def scores(ids):
    return [{"id": id_, "score": 0.9} for id_ in ids]


def labels(ids):
    return [{"id": id_, "label": 1} for id_ in ids]


def digests(ids):
    return [id_digest(str(id_)) for id_ in ids]


def monitor(predictions, outcomes=None, **settings):
    sources = {"predictions": {"topic": predictions}}
    if outcomes:
        sources["outcomes"] = {"topic": outcomes}
    return sources | {"wait": "30d", "windows": ["all"]} | settings


def config(broker, **monitors):
    return {"kafka": {"bootstrap_servers": broker.bootstrap}, "monitors": monitors}


def parse_config(settings):
    return Config.model_validate(settings)


def kafka_config(bootstrap):
    """Returns the parsed `kafka` section of a config for the broker at this address."""
    return Kafka(bootstrap_servers=bootstrap)


def broker_client(broker):
    """Returns evald's own client for this broker, for a `with` block."""
    return closing(BrokerClient(kafka_config(broker.bootstrap)))


def stored_position(watermark, positions):
    """Returns a position to resume from, as a checkpoint would hold it."""
    return SourcePosition(watermark, positions)


def expected_gap(topic, lost_records):
    return Gap(topic, lost_records)


def report_stuck_partitions_quickly(monkeypatch):
    monkeypatch.setattr(partition, "STUCK_AFTER", SECOND // 2)


class Reading:
    """Reads the monitor `m` only while a test waits on it, so the test decides what it misses."""

    def __init__(self, settings, source_position=START, pool=None):
        parsed = parse_config(settings)
        self._source = MonitorReader(
            "m", parsed, parsed.kafka, source_position, decoder_pool=pool
        ).deliveries()
        self.deliveries = []

    def until(self, check, timeout_seconds=60):
        deadline = time.monotonic() + timeout_seconds
        while True:
            self.deliveries.append(next(self._source))
            if check(self.last):
                return self
            assert time.monotonic() < deadline, (self.last.problem, self.source_position)

    def catch_up(self):
        now = wall_clock()
        return self.until(lambda delivery: delivery.source_position.watermark > now)

    def take(self, deliveries):
        wanted = len(self.deliveries) + deliveries
        return self.until(lambda _: len(self.deliveries) == wanted)

    def problem(self):
        return self.until(lambda delivery: delivery.problem).last.problem

    @property
    def last(self):
        return self.deliveries[-1]

    @property
    def source_position(self):
        return self.last.source_position

    @property
    def events(self):
        return Events.concatenate([delivery.events for delivery in self.deliveries])

    @property
    def predicted(self):
        """Returns the digests of the predictions' ids, in order of arrival."""
        rows = self.events.predictions
        return rows["id"][np.argsort(rows["arrival"], kind="stable")].tolist()

    @property
    def gaps(self):
        return [gap for delivery in self.deliveries for gap in delivery.gaps]

    def offsets(self, topic):
        return [place["offset"] for place in self.source_position.positions[topic]["partitions"]]

    def health(self, name):
        return [sample.value for sample in self.last.health if sample.metric.name == name]
