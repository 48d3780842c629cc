"""Whether conflicts are so common that ids cannot be telling predictions apart."""

from collections.abc import Iterator

import numpy as np

from evald.config.monitor import Monitor
from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.times import DAY, HOUR, NO_TIME
from evald.views import catalog
from evald.views.facts import Facts

EXPLANATION = (
    "ids are used again for different predictions, so labels would judge the wrong ones. Make the "
    "id of several fields, as in `id: {parts: [customer, month]}`, or set `join: latest` to give "
    "each outcome to the latest earlier prediction of its id"
)

_STRAY = 2
_SHARE = 0.01
_STEPS = 12


def are_common(conflicts: float, predictions: float) -> bool:
    return conflicts > _STRAY + _SHARE * predictions


class Conflicts:
    """Judged over an hour, to notice at once, and over one `wait`, while their labels come."""

    def __init__(self, monitor: Monitor, shelf: Shelf) -> None:
        self._shelf = shelf
        self._widths = {HOUR // _STEPS, max(HOUR, monitor.wait or 30 * DAY) // _STEPS}
        # An edit that mends the ids ends the alarm at once.
        self._reading = repr((monitor.join, monitor.predictions.fields.get("id")))
        stored = shelf.get("steps", []) if shelf.get("reading") == self._reading else []
        self._counts: dict[tuple[int, int], list[int]] = {
            (width, step): counts for width, step, *counts in stored if width in self._widths
        }

    @property
    def are_common(self) -> bool:
        return any(
            are_common(
                *np.sum([(0, 0), *(c for (w, _), c in self._counts.items() if w == width)], 0)
            )
            for width in self._widths
        )

    def apply(self, facts: Facts) -> None:
        for column, times in [
            (0, facts.conflicts),
            (1, facts.conflicts),
            (1, facts.predictions.now),
        ]:
            for width in self._widths if len(times) else ():
                steps, counts = np.unique(times // width, return_counts=True)
                for step, count in zip(steps.tolist(), counts.tolist(), strict=True):
                    self._counts.setdefault((width, step), [0, 0])[column] += count

    def advance(self, clock: int) -> None:
        if clock != NO_TIME:
            self._counts = {
                (width, step): counts
                for (width, step), counts in self._counts.items()
                if step >= clock // width - _STEPS
            }

    def interrupt(self, clock: int) -> None: ...

    def snapshot(self) -> Iterator[Sample]:
        yield catalog.IDS_REUSED.sample(self.are_common)

    def save(self) -> None:
        self._shelf.put("reading", self._reading)
        self._shelf.put("steps", [[*key, *counts] for key, counts in self._counts.items()])
