"""How much of each window evald has seen whole: since its start, the window's, or the last gap."""

from collections.abc import Iterator

from evald.config.windows import Window
from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.times import NO_TIME, SECOND
from evald.views import catalog
from evald.views.facts import Facts, Sight
from evald.views.view import Setting


class Observed:
    def __init__(self, setting: Setting, shelf: Shelf) -> None:
        self._monitor = setting.monitor
        self._shelf = shelf
        self._clock = NO_TIME
        self._first: int = shelf.get("first", NO_TIME)
        self._whole_since: int = shelf.get("whole_since", NO_TIME)  # the end of the last gap
        # For each window: when it was added, and the pairs since then or since the last gap.
        stored = shelf.get("windows", {})
        self._windows: dict[str, dict[str, int]] = {
            window.shape: stored.get(window.shape, {"added": setting.resumed_at, "pairs": 0})
            for window in self._monitor.windows
        }

    def apply(self, facts: Facts) -> None:
        if self._first == NO_TIME:
            arrivals = (facts.predictions.now, facts.outcomes)
            starts = [timed[0] for some in arrivals if len(timed := some[some != NO_TIME])]
            self._first = int(min(starts, default=NO_TIME))
        pairs = int(facts.pairs.sign[facts.pairs.sight != Sight.CENSORED].sum())
        for window in self._windows.values():
            window["pairs"] += pairs

    def advance(self, clock: int) -> None:
        self._clock = clock

    def interrupt(self, clock: int) -> None:
        self._whole_since = clock
        for window in self._windows.values():
            window["pairs"] = 0

    def snapshot(self) -> Iterator[Sample]:
        if self._first != NO_TIME:
            yield catalog.FIRST_CLOCK.sample(self._first / SECOND)
        for window in self._monitor.windows:
            yield catalog.WINDOW_OBSERVED.sample(min(1, max(0, self._ratio(window))), window.name)

    def save(self) -> None:
        self._shelf.put("first", self._first)
        self._shelf.put("whole_since", self._whole_since)
        self._shelf.put("windows", self._windows)

    def _ratio(self, window: Window) -> float:
        state = self._windows[window.shape]
        if window.pairs is not None:
            return state["pairs"] / window.pairs
        # With a default label, a pair is made one `wait` after the events that it rests on.
        settling = (self._monitor.wait or 0) if self._monitor.default_label is not None else 0
        if window.length is None:
            broken = max(self._whole_since + settling, state["added"])
            if broken <= self._first or self._first == NO_TIME:
                return 1
            return (self._clock - broken) / max(1, self._clock - self._first)
        if self._first == NO_TIME:
            return 0
        start = max(self._first, self._whole_since)
        if window.by == "prediction":
            end = self._clock - max(window.delay, settling)
            return (end - max(start, state["added"])) / window.length
        return (self._clock - max(start + settling, state["added"])) / window.length
