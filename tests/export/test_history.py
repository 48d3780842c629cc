import json
import math
import re

from evald.config.root import Config
from evald.export import page
from evald.export.page.history import POINTS, History
from evald.gauges import catalog
from evald.snapshot import MonitorSnapshot, Snapshot
from evald.times import DAY, NO_TIME, SECOND

CONFIG = Config.model_validate({"monitors": {"m": {"predictions": {"http": True}}}})


def at(clock, *samples):
    return Snapshot([MonitorSnapshot("m", clock, list(samples), [])])


def points_after(snapshots):
    history = History(CONFIG)
    for snapshot in snapshots:
        history.record(snapshot)
    return history.points("m", -math.inf)


def test_it_holds_a_day_in_outline_and_half_an_hour_in_detail():
    end = 2 * 86400
    times = [point["time"] for point in points_after(at(t * SECOND) for t in range(0, end, 5))]
    assert len(times) <= 2 * POINTS
    assert times[0] == end - 86400
    assert times[-POINTS:] == list(range(end - 1800, end, 5))


def test_a_clock_that_stands_still_or_has_no_time_adds_nothing():
    assert points_after([at(NO_TIME), at(DAY), at(DAY)]) == [{"time": 86400}]


def test_it_keeps_only_what_is_drawn_over_time():
    samples = [catalog.RECALL.sample(1 / 3, "v", "5m", name) for name in "01"]
    [point] = points_after([at(0, catalog.MCC.sample(1, "v", "5m"), *samples)])
    assert point["versions"] == {"v": {"windows": {"5m": {"recall": {"1": 0.33333}}}}}


def test_a_saved_page_thins_a_long_history_and_keeps_its_whole_span():
    html = page.render(at(1000 * DAY), CONFIG, [at(day * DAY) for day in range(1000)])
    [monitor] = json.loads(re.search('id="content">(.*?)</script>', html)[1])["monitors"]
    assert [point["time"] / 86400 for point in monitor["history"]] == list(range(0, 1000, 3))
