"""kill -9, again and again, while a backlog is being counted."""

import random
import time

import pytest

from tests.kafka.reading import config, monitor
from tests.kafka.running import assert_same_figures, caught_up, has_ended, reader_of, soon, total
from tests.kafka.story import PARTITIONS, WAIT, Gate, Story
from tests.servers.evald import Evald

KILLS = 50
INSTALMENTS = 70  # the last quarter brings only outcomes, which the gate would hold back


def records_saved(evald):
    return total(evald.scrape(), "evald_read_events_total")


@pytest.mark.timeout(900)
def test_fifty_kills_change_no_figure(kafka, tmp_path):
    story, chance = Story(ids=100_000, seed=1, early_share=0.2), random.Random(2)
    topics = [kafka.create_topic(count) for count in PARTITIONS]
    cost = [{"actual": 1, "predicted": 0, "fixed": 15, "per_amount": 1}]
    settings = config(kafka, m=monitor(*topics, wait=WAIT, windows=["all", "9d"], cost=cost))

    gate, harassed = Gate(kafka.bootstrap, topics), Evald(tmp_path / "harassed", settings)
    saved, readers = [], []
    instalments = story.instalments(kafka, topics, INSTALMENTS)
    for life in range(KILLS):
        next(instalments)
        gate.move_to_the_end()
        with harassed:
            started = time.monotonic()
            saved.append(records_saved(harassed))
            readers.append(reader_of(harassed))
            if life % 10 == 0:  # learns how long it takes from the start to a first checkpoint
                soon(lambda: records_saved(harassed) > saved[-1])
                seconds = time.monotonic() - started
            else:
                time.sleep(chance.uniform(0.3, 1.1) * seconds)
    list(instalments)
    gate.remove()

    with harassed, Evald(tmp_path / "calm", settings) as calm:
        story.check(caught_up(harassed))
        # A bucket may close between the two scrapes.
        soon(lambda: assert_same_figures(harassed.scrape(), caught_up(calm)) is None)
    assert saved == sorted(saved)
    assert 5 < len(set(saved)) < KILLS, "kills should fall both before and after checkpoints"
    soon(lambda: all(map(has_ended, readers)))
    assert "Traceback" not in harassed.log
