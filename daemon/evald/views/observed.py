"""How much of each window evald has seen whole: since its start, the window's, or the last gap."""

from collections.abc import Iterator

from evald.config.windows import Window
from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.times import DAY, NO_TIME, SECOND
from evald.views import catalog
from evald.views.facts import Facts
from evald.views.scorecards.scorecard import Scorecard
from evald.views.view import Setting
from evald.views.windows.grid import Grid
from evald.views.windows.latest import Latest


class Observed:
    def __init__(self, setting: Setting, shelf: Shelf, pairs: Grid[Scorecard]) -> None:
        self._versions = setting.versions
        self._pairs = pairs
        self._monitor = setting.monitor
        self._shelf = shelf
        self._clock = NO_TIME
        self._first: int = shelf.get("first", NO_TIME)
        self._whole_since: int = shelf.get("whole_since", NO_TIME)  # the end of the last gap
        added = shelf.get("added", {})
        self._added: dict[str, int] = {
            window.shape: added.get(window.shape, setting.resumed_at)
            for window in self._monitor.windows
        }

    def apply(self, facts: Facts) -> None:
        if self._first == NO_TIME:
            arrivals = (facts.predictions.now, facts.outcomes)
            starts = [timed[0] for some in arrivals if len(timed := some[some != NO_TIME])]
            self._first = int(min(starts, default=NO_TIME))

    def advance(self, clock: int) -> None:
        self._clock = clock

    def interrupt(self, clock: int) -> None:
        self._whole_since = clock

    def snapshot(self) -> Iterator[Sample]:
        if self._first != NO_TIME:
            yield catalog.FIRST_CLOCK.sample(self._first / SECOND)
        for window in self._monitor.windows:
            yield from catalog.WINDOW_CAPACITY.if_defined(window.pairs, window.name)
            yield catalog.WINDOW_OBSERVED.sample(min(1, max(0, self._ratio(window))), window.name)

    def save(self) -> None:
        self._shelf.put("first", self._first)
        self._shelf.put("whole_since", self._whole_since)
        self._shelf.put("added", self._added)

    def _least_pairs(self, window: Window) -> int:
        """Each version fills a count window of its own. One that is retired never will."""
        occupied = self._pairs.occupied()
        in_use = self._versions.seen_since(self._clock - max(DAY, self._monitor.wait or 0))
        latest = [self._pairs.at(version, window) for version in in_use or occupied]
        counts = [w.count_since(self._whole_since) for w in latest if isinstance(w, Latest)]
        return min(counts, default=0)

    def _ratio(self, window: Window) -> float:
        if window.pairs is not None:
            return self._least_pairs(window) / window.pairs
        added = self._added[window.shape]
        # With a default label, a pair is made one `wait` after the events that it rests on.
        settling = (self._monitor.wait or 0) if self._monitor.default_label is not None else 0
        if window.length is None:
            broken = max(self._whole_since + settling, added)
            if broken <= self._first or self._first == NO_TIME:
                return 1
            return (self._clock - broken) / max(1, self._clock - self._first)
        if self._first == NO_TIME:
            return 0
        start = max(self._first, self._whole_since)
        if window.by == "prediction":
            end = self._clock - max(window.delay, settling)
            return (end - max(start, added)) / window.length
        return (self._clock - max(start + settling, added)) / window.length
