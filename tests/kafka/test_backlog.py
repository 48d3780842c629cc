"""Tests that reading a backlog gives the same metrics as reading the same records live."""

import re
import sys
from pathlib import Path

import pytest

from tests.kafka.reading import config, labels, monitor, scores
from tests.kafka.running import assert_same_metrics, caught_up, fate, reader_of, scrape_when
from tests.kafka.traffic import WAIT, Traffic
from tests.servers.evald import Evald

MEGABYTE = 10**6


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def test_reading_a_backlog_gives_the_same_metrics_as_reading_live(kafka, tmp_path):
    stamped = {"message_timestamp_type": "LogAppendTime"}
    predictions, outcomes = kafka.create_topic(3, **stamped), kafka.create_topic(2, **stamped)
    settings = config(kafka, m=monitor(predictions, outcomes, wait="4s"))

    with Evald(tmp_path / "live", settings) as live:
        caught_up(live)
        kafka.produce(outcomes, labels(range(10)))
        kafka.produce(predictions, scores(range(30)))
        kafka.produce(outcomes, labels(range(10, 20)))
        scrape_when(live, lambda scrape: fate(scrape, "predictions", "unmatched"))
        kafka.produce(outcomes, labels(range(20, 30)))
        expired = scrape_when(live, lambda scrape: fate(scrape, "outcomes", "unmatched") >= 10)
        assert (expired.value("evald_pairs"), fate(expired, "predictions", "unmatched")) == (20, 10)
        with Evald(tmp_path / "late", settings) as late:
            assert_same_metrics(caught_up(late), caught_up(live))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_topic_that_is_days_ahead_waits_on_the_broker_and_not_in_memory(kafka, tmp_path):
    """Outcomes start two days in, and a tenth of them miss their wait by a millisecond."""
    padding, peaks = 8000, []
    # Even the smaller backlog must be read in large batches, so that only the topics differ.
    for ids in (40_000, 80_000):
        traffic = Traffic(ids, seed=ids)
        settings = config(kafka, m=monitor(*traffic.produce(kafka, padding), wait=WAIT))
        with Evald(tmp_path / str(ids), settings) as evald:
            traffic.check(caught_up(evald))
            peaks.append(peak_bytes(reader_of(evald)) + peak_bytes(evald.process))
    assert len(traffic) * padding > 900 * MEGABYTE
    assert peaks[1] - peaks[0] < 80 * MEGABYTE
