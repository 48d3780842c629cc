"""Days of seeded traffic, with repeats, corrections and strays, whose right counts are known."""

import json
import random
from collections import Counter

from confluent_kafka import Producer

from tests.kafka.reading import now_ms
from tests.kafka.running import fate, total

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
WAIT = "3d"
PARTITIONS = (3, 2)


class Story:
    """Four days of predictions, labelled about two days later. Every wait has ended by now."""

    def __init__(self, ids, seed, early_share=0.0):
        self.records = {"predictions": [], "outcomes": []}  # (timestamp, message)
        self.confusion = Counter()  # by (actual, predicted)
        self.fates = Counter()  # by (stream, fate)
        self._chance = random.Random(seed)
        self._early_share = early_share
        start = now_ms() - 12 * DAY_MS
        for id_ in range(ids):
            self._tell(id_, start + id_ * 4 * DAY_MS // ids)

    def __len__(self):
        return sum(map(len, self.records.values()))

    def produce(self, kafka, padding=0):
        """Returns the topics of predictions and outcomes."""
        topics = [kafka.create_topic(count) for count in PARTITIONS]
        list(self.instalments(kafka, topics, 1, padding))
        return topics

    def instalments(self, kafka, topics, count, padding=0):
        """Pauses after each. Records are scattered over the partitions, whatever the id.

        librdkafka writes them: it is quick, and shares no code with what reads them.
        """
        options = {"compression.type": "zstd", "max.in.flight": 1, "linger.ms": 50, "log_level": 0}
        producer = Producer({"bootstrap.servers": kafka.bootstrap} | options)
        streams = enumerate(self.records.values())
        records = sorted((*record, stream) for stream, own in streams for record in own)
        for number in range(count):
            part = records[number * len(self) // count : (number + 1) * len(self) // count]
            for sent, (at, message, stream) in enumerate(part, 1):
                place = {"partition": self._chance.randrange(PARTITIONS[stream]), "timestamp": at}
                producer.produce(topics[stream], message + " " * padding, **place)
                if sent % 20_000 == 0:
                    producer.flush()
            assert producer.flush(120) == 0
            yield

    def check(self, scrape):
        cells = scrape.series("evald_confusion", window="all")
        found = {(int(c.labels["actual"]), int(c.labels["predicted"])): c.value for c in cells}
        assert found == self.confusion
        assert {key: fate(scrape, *key) for key in self.fates} == self.fates
        assert total(scrape, "evald_read_events_total") == len(self)
        assert total(scrape, "evald_waiting_events") == 0

    def _tell(self, id_, at):
        chance = self._chance
        label = int(chance.random() < 0.3)
        score = round(chance.betavariate(2 + 2 * label, 4 - 2 * label), 3)
        prediction = {"id": id_, "score": score, "amount": chance.randrange(1, 500)}
        self._send("predictions", at, prediction)
        if chance.random() < 0.1:
            self._send("predictions", at + chance.randrange(HOUR_MS), prediction, "duplicate")

        if chance.random() < 0.1:
            self._send("outcomes", at + 3 * DAY_MS + 1, {"id": id_, "label": label}, "unmatched")
            self.fates["predictions", "unmatched"] += 1
            return
        delay = -HOUR_MS if chance.random() < self._early_share else 2 * DAY_MS
        at += delay + chance.randrange(HOUR_MS)
        outcome = {"id": id_, "label": label, "time": at}
        self._send("outcomes", at, outcome, "paired")
        self.fates["predictions", "paired"] += 1
        if chance.random() < 0.1:
            self._send("outcomes", at + chance.randrange(HOUR_MS), outcome, "duplicate")
        if chance.random() < 0.15:
            label, at = 1 - label, at + 2 * HOUR_MS
            self._send("outcomes", at, {"id": id_, "label": label, "time": at}, "correction")
            if chance.random() < 0.3:
                self._send("outcomes", at + HOUR_MS, outcome, "stale")
        self.confusion[label, int(score >= 0.5)] += 1

    def _send(self, stream, at, event, its_fate=None):
        self.records[stream].append((at, json.dumps(event)))
        if its_fate:
            self.fates[stream, its_fate] += 1


class Gate:
    """An open transaction on every partition. evald can neither read past it nor leave the past."""

    def __init__(self, bootstrap, topics, partitions=PARTITIONS):
        self._places = [(t, p) for t, n in zip(topics, partitions, strict=True) for p in range(n)]
        options = {
            "bootstrap.servers": bootstrap,
            "transaction.timeout.ms": 600_000,
            "log_level": 0,
        }
        self._shut, self._spare = (Producer(options | {"transactional.id": t}) for t in topics)
        for producer in (self._shut, self._spare):
            producer.init_transactions()
        self._close(self._shut)

    def move_to_the_end(self):
        self._close(self._spare)
        self.remove()
        self._shut, self._spare = self._spare, self._shut

    def remove(self):
        self._shut.abort_transaction()

    def _close(self, producer):
        producer.begin_transaction()
        for topic, partition in self._places:
            producer.produce(topic, "never counted", partition=partition)
        assert producer.flush(120) == 0
