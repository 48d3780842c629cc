"""How much of each window evald has seen whole."""

from collections.abc import Iterator

from evald.config.monitor import Monitor
from evald.config.windows import Window
from evald.gauges import catalog
from evald.snapshot import Sample
from evald.summaries.summaries import Summaries
from evald.summaries.windows.latest import CountWindow
from evald.times import DAY, NO_TIME, SECOND


def completeness(summaries: Summaries, monitor: Monitor) -> Iterator[Sample]:
    if summaries.completeness.first != NO_TIME:
        yield catalog.FIRST_CLOCK.sample(summaries.completeness.first / SECOND)
    for window in monitor.windows:
        if window.pairs is None:
            ratio = _share_of_time(summaries, monitor, window)
        else:
            ratio = _least_pairs(summaries, monitor, window) / window.pairs
            yield catalog.WINDOW_CAPACITY.sample(window.pairs, window.name)
        yield catalog.WINDOW_OBSERVED.sample(min(1, max(0, ratio)), window.name)


def _least_pairs(summaries: Summaries, monitor: Monitor, window: Window) -> int:
    """Each version fills a count window of its own. One that is retired never will."""
    grid, since = summaries.scorecards, summaries.completeness.whole_since
    in_use = summaries.versions.seen_since(summaries.clock - max(DAY, monitor.wait or 0))
    windows = [grid.at(version, window) for version in in_use or grid.occupied()]
    return min((w.count_since(since) for w in windows if isinstance(w, CountWindow)), default=0)


def _share_of_time(summaries: Summaries, monitor: Monitor, window: Window) -> float:
    seen, clock = summaries.completeness, summaries.clock
    added = seen.added[window.shape]
    # With a default label, a pair is made one `wait` after the events that it rests on.
    settling = (monitor.wait or 0) if monitor.default_label is not None else 0
    if window.length is None:
        broken = max(seen.whole_since + settling, added)
        if broken <= seen.first or seen.first == NO_TIME:
            return 1
        return (clock - broken) / max(1, clock - seen.first)
    if seen.first == NO_TIME:
        return 0
    start = max(seen.first, seen.whole_since)
    if window.by == "prediction":
        return (clock - max(window.delay, settling) - max(start, added)) / window.length
    return (clock - max(start + settling, added)) / window.length
