"""kill -9, again and again, while a backlog is being counted."""

import random
import time

import psutil
import pytest

from evald.service.kafka_feed.lanes import RELEASE_RECORDS
from tests.kafka.reading import config, monitor
from tests.kafka.running import (
    PATIENCE_SECONDS,
    assert_same_figures,
    caught_up,
    has_ended,
    reader_of,
    soon,
    total,
)
from tests.kafka.story import WAIT, Story
from tests.servers.evald import Evald

KILLS = 50


class Work:
    """The CPU time of the process that counts. Unlike the wall's, it ignores the machine's load."""

    def __init__(self, evald):
        self._process = psutil.Process(evald.process.pid)
        self._before = 0
        self._before = self.seconds

    @property
    def seconds(self):
        return sum(self._process.cpu_times()[:2]) - self._before


def wait_closely(check):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def records_saved(evald):
    return total(evald.scrape(), "evald_read_events_total")


@pytest.mark.timeout(1200)
def test_fifty_kills_change_no_figure(kafka, tmp_path):
    story, chance = Story(ids=130_000, seed=1, early_share=0.2), random.Random(2)
    cost = [{"actual": 1, "predicted": 0, "fixed": 15, "per_amount": 1}]
    fraud = monitor(*story.produce(kafka), wait=WAIT, windows=["all", "9d"], cost=cost)

    with Evald(tmp_path / "calm", config(kafka, m=fraud)) as calm:
        work = Work(calm)
        story.check(caught_up(calm))
        seconds_a_delivery = work.seconds * RELEASE_RECORDS / len(story)
        calm.stop()

    harassed = Evald(tmp_path / "harassed", calm.config)
    saved, readers = [], []
    for kill in range(KILLS):
        with harassed:
            saved.append(records_saved(harassed))
            readers.append(reader_of(harassed))
            work = Work(harassed)
            # Lives are shorter while it is ahead of this pace, so the backlog outlasts them all.
            is_ahead = saved[-1] > 0.7 * len(story) * kill / KILLS
            life = chance.uniform(0.3, 1.2 if is_ahead else 3) * seconds_a_delivery
            wait_closely(lambda: work.seconds >= life)  # noqa: B023
            print(kill, saved[-1], life, time.time())

    with harassed, calm:
        saved.append(records_saved(harassed))
        story.check(caught_up(harassed))
        # A bucket may close between the two scrapes.
        soon(lambda: assert_same_figures(harassed.scrape(), caught_up(calm)) is None)

    assert saved == sorted(saved)
    assert saved[-1] < len(story), "the last kills found no work to interrupt"
    assert len(set(saved)) >= 8, "the kills came before the work had begun"
    soon(lambda: all(map(has_ended, readers)))
    assert "Traceback" not in harassed.log
