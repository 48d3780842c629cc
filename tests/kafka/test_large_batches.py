"""Tests record batches that are small on the broker and huge once they are decompressed."""

import gzip
import resource
import struct
import sys
from types import SimpleNamespace

import cramjam
import lz4.frame
import pytest
import zstandard
from confluent_kafka import Producer
from kafka.codec import snappy_encode
from kafka.protocol.producer import ProduceRequest
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import calc_crc32c, encode_varint

from evald import limits
from evald.kafka.batches import Batches
from evald.kafka.sample import sample_topic
from tests.kafka.reading import (
    Reading,
    broker_client,
    config,
    digests,
    kafka_config,
    monitor,
    now_ms,
    scores,
)
from tests.kafka.running import caught_up, reader_of, readiness, scrape_when, total
from tests.servers.evald import Evald

ZSTD = 4
CODECS = {
    "gzip": (1, lambda data: gzip.compress(data, 1)),
    "snappy": (2, lambda data: bytes(cramjam.snappy.compress_raw(data))),
    "snappy in blocks": (2, snappy_encode),
    "lz4": (3, lz4.frame.compress),
    "zstd": (ZSTD, zstandard.compress),
}


def varints(*numbers):
    encoded = bytearray()
    for number in numbers:
        encode_varint(number, encoded.append)
    return bytes(encoded)


def record(value, offset=0, headers=0):
    body = varints(0, 0, offset, -1, len(value)) + value + varints(headers) + b"\0\1" * headers
    return varints(len(body)) + body


def batch(codec, packed, records=1):
    now = now_ms()
    checked = struct.pack(">hiqqqhii", codec, records - 1, now, now, -1, -1, -1, records) + packed
    length = DefaultRecordBatch.ATTRIBUTES_OFFSET - 12 + len(checked)
    return struct.pack(">qiibI", 0, length, 0, 2, calc_crc32c(checked)) + checked


def read(stored):
    return Batches("t/0", SimpleNamespace(records=stored, aborted_transactions=None)).take(1, 1)


def bomb(records=900):
    """Builds a batch of one-megabyte records, without holding them all in memory."""
    packer = zstandard.ZstdCompressor().compressobj()
    pieces = [packer.compress(record(bytes(10**6), offset)) for offset in range(records)]
    return batch(ZSTD, b"".join(pieces) + packer.flush(), records)


def append(kafka, topic, stored, partition=0):
    kind = ProduceRequest.TopicProduceData
    data = kind(
        name=topic, partition_data=[kind.PartitionProduceData(index=partition, records=stored)]
    )
    request = ProduceRequest(acks=1, timeout_ms=60_000, topic_data=[data], max_version=11)
    with broker_client(kafka) as cluster:
        [answer] = cluster.ask({kafka.bootstrap: request}).values()
    assert answer.responses[0].partition_responses[0].error_code == 0


def capped_reader(evald, more_megabytes):
    reader = reader_of(evald)
    cap = reader.memory_info().data + more_megabytes * 10**6
    reader.rlimit(resource.RLIMIT_DATA, (cap, cap))
    return reader


@pytest.mark.parametrize("name", CODECS)
def test_every_codec_stops_at_the_limit(name, monkeypatch):
    codec, compress = CODECS[name]
    value = b"x" * 10**6
    stored = batch(codec, compress(record(value)))
    monkeypatch.setattr(limits, "BATCH_BYTES", len(record(value)))
    assert list(read(stored).unpacked.records.values) == [value]
    monkeypatch.setattr(limits, "BATCH_BYTES", limits.BATCH_BYTES - 1)
    assert read(stored)[3:] == (None, f"unpacks to more than {limits.BATCH_BYTES:,} bytes")


@pytest.mark.parametrize("name", CODECS)
def test_a_batch_that_its_codec_cannot_read_is_corrupt(name):
    codec, compress = CODECS[name]
    assert read(batch(codec, compress(record(bytes(range(256))))[:-20]))[3:] == (None, None)


def test_the_size_that_a_snappy_block_claims_is_not_trusted():
    assert "unpacks to more" in read(batch(2, b"\xff\xff\xff\xff\x0f" + bytes(10))).exceeded_limit


def test_records_and_headers_are_counted_before_they_become_objects():
    count = limits.BATCH_RECORDS + 1
    crowded = batch(ZSTD, zstandard.compress(record(b"") * count), count)
    assert read(crowded).exceeded_limit == "has more than 500,000 records"

    def with_headers(count):
        records = record(b"x" * 10**6, headers=1) + record(b"", 1, headers=count - 1)
        return read(batch(ZSTD, zstandard.compress(records), 2))

    assert len(with_headers(limits.BATCH_HEADERS).unpacked.records) == 2
    assert (
        with_headers(limits.BATCH_HEADERS + 1).exceeded_limit == "has more than 2,000,000 headers"
    )


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_the_batches_of_librdkafka_are_read(kafka, codec):
    topic = kafka.create_topic()
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "compression.type": codec})
    for id_ in range(3000):
        producer.produce(topic, b'{"id": %d, "score": 0.9}' % id_ + b" " * 200)
    assert producer.flush(60) == 0
    assert Reading(config(kafka, m=monitor(topic))).catch_up().predicted == digests(range(3000))


def test_a_sample_goes_past_a_batch_that_is_too_large(kafka, caplog):
    topic = kafka.create_topic()
    append(kafka, topic, bomb(100))
    kafka.produce(topic, scores(range(3)))
    [records] = sample_topic(kafka_config(kafka.bootstrap), topic, 1000)
    assert records.positions == [100, 101, 102]
    assert "a batch unpacks to more than" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_batch_of_900_megabytes_is_a_gap_and_affects_no_other_monitor(kafka, tmp_path):
    bad, good = kafka.create_topic(), kafka.create_topic()
    with Evald(tmp_path, config(kafka, bad=monitor(bad), good=monitor(good))) as evald:
        for topic in (bad, good):
            kafka.produce(topic, scores([1]))
        scrape_when(evald, lambda scrape: total(scrape, "evald_waiting_events") == 2)
        reader = capped_reader(evald, 300)

        append(kafka, bad, bomb())
        for topic in (bad, good):
            kafka.produce(topic, scores([2]))
        scrape = scrape_when(evald, lambda scrape: total(scrape, "evald_waiting_events") == 4)
        lost = [scrape.value("evald_lost_records_total", monitor=m) for m in ("bad", "good")]
        assert (lost, readiness(evald)[0], reader_of(evald)) == ([900, 0], 200, reader)
    assert f"gap in {bad}/0: a batch unpacks to more than 67,108,864 bytes" in evald.log


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@pytest.mark.parametrize("records", [1, 60])
def test_a_batch_just_under_the_limit_on_every_partition_is_read_in_parts(kafka, tmp_path, records):
    topic, partitions = kafka.create_topic(32), range(32)
    data = b"".join(record(b"x" * (60 * 10**6 // records), offset) for offset in range(records))
    stored = batch(ZSTD, zstandard.compress(data), records)
    with Evald(tmp_path, config(kafka, m=monitor(topic))) as evald:
        caught_up(evald)
        reader = capped_reader(evald, 900)  # This is half of their decompressed size.
        reader.suspend()  # It then fetches all of them at once.
        for partition in partitions:
            append(kafka, topic, stored, partition)
        reader.resume()
        scrape = caught_up(evald)
        reason = "too_large" if records == 1 else "malformed"
        assert total(scrape, "evald_rejected_events_total", reason=reason) == 32 * records
        assert (scrape.value("evald_data_gaps_total"), reader_of(evald)) == (0, reader)
