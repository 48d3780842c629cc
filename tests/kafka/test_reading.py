"""Tests which records are read from a healthy broker, and which arrival times they get."""

import time
from contextlib import closing

import pytest
from kafka import KafkaProducer

from evald.clock import wall_clock
from evald.kafka.feed import reader
from evald.kafka.feed.partition_set import MAX_RELEASE_RECORDS
from evald.times import MILLISECOND
from tests.kafka.reading import (
    Reading,
    config,
    digests,
    labels,
    monitor,
    now_ms,
    report_stuck_partitions_quickly,
    scores,
)

DAY_MS = 86_400_000


def test_the_first_start_reads_from_the_earliest_offset_and_the_next_resumes(kafka):
    topic = kafka.create_topic()
    settings = config(kafka, m=monitor(topic))
    kafka.produce(topic, scores(range(5)))
    first = Reading(settings).catch_up()
    kafka.produce(topic, scores(range(5, 8)))
    second = Reading(settings, first.source_position).catch_up()
    assert first.predicted == digests(range(5))
    assert second.predicted == digests(range(5, 8))
    assert second.health("evald_consumer_lag_records") == [0]
    assert second.health("evald_source_up") == [1]


def test_a_record_arrives_at_its_timestamp_but_never_backwards_nor_in_the_future(kafka):
    topic = kafka.create_topic()
    then, soon = now_ms() - DAY_MS, now_ms() + 1_800_000
    kafka.produce(topic, scores(range(4)), timestamps_ms=[then, then - 9, then + 5, soon])
    before = wall_clock()
    arrivals = Reading(config(kafka, m=monitor(topic))).catch_up().take(1).events.predictions
    *past, future = arrivals["arrival"].tolist()
    assert past == [ms * MILLISECOND for ms in (then, then, then + 5)]
    assert before <= future <= wall_clock()


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_every_codec_is_read(kafka, codec):
    topic = kafka.create_topic()
    kafka.produce(topic, scores(range(300)), compression_type=codec)
    assert Reading(config(kafka, m=monitor(topic))).catch_up().predicted == digests(range(300))


def test_undecodable_messages_are_rejected_and_skipped(kafka):
    topic = kafka.create_topic()
    kafka.produce(topic, [*scores([1]), b'{"id":', None, *scores([2])])
    reading = Reading(config(kafka, m=monitor(topic))).catch_up()
    assert reading.predicted == digests([1, 2])
    assert (reading.events.rejections[0].origin, reading.offsets(topic)) == (f"{topic}/0", [4])


def test_a_batch_larger_than_a_fetch_is_read_from_every_partition(kafka):
    topic = kafka.create_topic(3, max_message_bytes=2**22)
    for index in range(3):
        large = [{"id": index, "score": 0.5, "padding": "x" * 2**21}]
        kafka.produce(topic, large, partition=index, max_request_size=2**22)
    assert Reading(config(kafka, m=monitor(topic))).catch_up().predicted == digests(range(3))


def test_a_backlog_with_one_timestamp_comes_in_bounded_deliveries_predictions_first(
    kafka, monkeypatch
):
    monkeypatch.setattr(reader, "GATHERED_EVENTS", 1)  # Each delivery is then one release.
    predictions, outcomes = kafka.create_topic(2), kafka.create_topic()
    ids, then = range(MAX_RELEASE_RECORDS + 3000), now_ms() - DAY_MS
    kafka.produce(outcomes, labels(ids), timestamps_ms=[then] * len(ids))
    kafka.produce(predictions, scores(ids), timestamps_ms=[then] * len(ids))
    settings = config(kafka, m=monitor(predictions, outcomes))

    first = Reading(settings).until(lambda delivery: len(delivery.events))
    assert sum(first.health("evald_consumer_lag_records")) == 2 * len(ids) - len(first.events)
    resumed = Reading(settings, first.source_position).catch_up()  # It resumes inside a batch.

    prediction_count = 0
    for delivery in first.deliveries + resumed.deliveries:
        prediction_count += len(delivery.events.predictions)
        assert len(delivery.events) <= MAX_RELEASE_RECORDS
        assert prediction_count == len(ids) or not len(delivery.events.outcomes)
    assert sorted(first.predicted + resumed.predicted) == sorted(digests(ids))
    assert resumed.events.outcomes["id"].tolist() == digests(ids)
    assert set(resumed.events.outcomes["arrival"].tolist()) == {then * MILLISECOND}


def test_idle_partitions_stall_nothing_and_added_ones_are_read(kafka):
    topic = kafka.create_topic(3)
    kafka.produce(topic, scores([1]), partition=0)
    reading = Reading(config(kafka, m=monitor(topic))).catch_up()
    with kafka.admin() as admin:
        admin.create_partitions({topic: 4})
    kafka.produce(topic, scores([2]), partition=3)
    reading.until(lambda delivery: len(delivery.events))
    assert reading.predicted == digests([1, 2])
    assert (reading.offsets(topic), reading.gaps) == ([1, 0, 0, 1], [])


def test_a_topic_with_both_streams_is_offered_to_each_source(kafka):
    topic = kafka.create_topic()
    kinds = [[("kind", b"score")], [("kind", b"label")]]
    kafka.produce(topic, [{"score": 0.9}, {"label": 1}], keys=["a", "a"], headers=kinds)
    both = monitor(topic, topic)
    for stream, kind in [("predictions", "score"), ("outcomes", "label")]:
        both[stream] |= {"fields": {"id": "$key"}, "where": {"$headers.kind": kind}}
    events = Reading(config(kafka, m=both)).catch_up().events
    assert events.predictions["id"].tolist() == events.outcomes["id"].tolist() == digests("a")
    assert not events.rejections


def test_topics_can_be_added_removed_and_brought_back(kafka):
    old, new = kafka.create_topic(), kafka.create_topic()
    kafka.produce(old, scores([1]))
    kafka.produce(new, scores([2]))
    first = Reading(config(kafka, m=monitor(old))).catch_up()
    second = Reading(config(kafka, m=monitor(new)), first.source_position).catch_up()
    kafka.produce(old, scores([3]))
    third = Reading(config(kafka, m=monitor([old, new])), second.source_position).catch_up()
    assert [r.predicted for r in (first, second, third)] == [digests([n]) for n in (1, 2, 3)]
    assert second.events.predictions["arrival"][0] == first.source_position.watermark


def test_a_missing_topic_is_reported_and_not_created_and_stops_the_watermark(kafka):
    predictions = kafka.create_topic()
    outcomes = f"{predictions}-labels"
    kafka.produce(predictions, scores([1]))
    reading = Reading(config(kafka, m=monitor(predictions, outcomes)))
    assert reading.problem() == f"the topic {outcomes} does not exist"
    assert (reading.predicted, reading.health("evald_source_up")) == ([], [0])
    kafka.create_topic(name=outcomes)
    assert reading.catch_up().predicted == digests([1])
    assert reading.last.problem is None


def transactional_producer(kafka, name):
    producer = KafkaProducer(bootstrap_servers=kafka.bootstrap, transactional_id=name)
    producer.init_transactions()
    return closing(producer)


def send_scores(producer, topic, ids):
    for id_ in ids:
        producer.send(topic, b'{"id": %d, "score": 0.9}' % id_)
    producer.flush()


def test_aborted_transactions_do_not_count_and_markers_are_no_gap(kafka):
    topic = kafka.create_topic()
    with (
        transactional_producer(kafka, f"{topic}-a") as a,
        transactional_producer(kafka, f"{topic}-b") as b,
    ):
        a.begin_transaction()
        b.begin_transaction()
        send_scores(a, topic, [100])
        send_scores(b, topic, [1])
        kafka.produce(topic, scores([2]))
        send_scores(a, topic, [101])
        a.abort_transaction()
        b.commit_transaction()
        for id_, end in [(3, a.commit_transaction), (102, a.abort_transaction)]:
            a.begin_transaction()
            send_scores(a, topic, [id_])
            end()
    reading = Reading(config(kafka, m=monitor(topic))).catch_up()
    assert reading.predicted == digests([1, 2, 3])
    assert (reading.offsets(topic), reading.gaps) == ([10], [])
    assert reading.health("evald_consumer_lag_records") == [0]


def test_an_open_transaction_stops_the_watermark_and_is_eventually_reported(kafka, monkeypatch):
    topic = kafka.create_topic()
    with transactional_producer(kafka, topic) as producer:
        reading = Reading(config(kafka, m=monitor(topic))).catch_up()
        watermark = reading.source_position.watermark
        time.sleep(0.01)
        producer.begin_transaction()
        send_scores(producer, topic, [1])
        sent = wall_clock()
        reading.take(4)
        assert (reading.source_position.watermark, reading.last.problem) == (watermark, None)
        assert reading.health("evald_consumer_lag_records") == [1]

        report_stuck_partitions_quickly(monkeypatch)
        assert "a transaction is still open" in reading.problem()
        producer.commit_transaction()
    reading.catch_up()
    assert (reading.predicted, reading.gaps) == (digests([1]), [])
    assert watermark < reading.events.predictions["arrival"][0] <= sent


def test_records_that_hold_many_rows_come_in_bounded_deliveries(kafka, monkeypatch):
    monkeypatch.setattr(reader, "GATHERED_EVENTS", 1)  # Each delivery is then one release.
    topic = kafka.create_topic(4)
    kafka.produce(topic, [[{"score": 0}] * 5000] * 60, compression_type="gzip")
    settings = config(kafka, m=monitor(topic))
    settings["monitors"]["m"]["predictions"]["rows"] = "$message"
    sizes = [len(delivery.events) for delivery in Reading(settings).catch_up().deliveries]
    assert (sum(sizes), max(sizes) <= 100_000) == (300_000, True)
