"""Decoded events become the rows that the join holds, in order of arrival."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evald import limits
from evald.config.monitor import Monitor
from evald.decode.columns import Events, Rows
from evald.join.roster import Roster
from evald.join.rows import HELD_OUTCOME, Layout, Served, slice_column
from evald.state.shelf import Shelf
from evald.times import DAY, MINUTE


@dataclass(frozen=True)
class Arrivals:
    """Rows of one stream, and the id of each."""

    ids: NDArray[np.void]
    rows: Rows
    amends: NDArray[np.bool_]  # an outcome from a `corrects_only` source

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(self.ids[part], self.rows[part], self.amends[part])

    def __add__(self, later: Self) -> Self:
        if not self:
            return later
        columns = zip(vars(self).values(), vars(later).values(), strict=True)
        return type(self)(*(np.concatenate(pair) for pair in columns))

    def split(self, clock: int) -> tuple[Self, Self]:
        """Those that have arrived by the clock, and the rest."""
        count = int(np.searchsorted(self.rows["arrival"], clock, side="right"))
        return self[:count], self[count:]


class Intake:
    def __init__(self, monitor: Monitor, layout: Layout, shelf: Shelf) -> None:
        self._monitor = monitor
        self._layout = layout
        self.versions = Roster(shelf.under("versions"), limits.VERSIONS, least_idle=MINUTE)
        # A value that came and went by the minute would show only part of its events.
        self.slices = [
            Roster(shelf.under(slice_column(name)), limits.SLICE_VALUES, least_idle=DAY)
            for name in monitor.slices
        ]

    def predictions(self, events: Events, earliest: int, latest: int) -> Arrivals:
        source, arrival = _in_order(events.predictions, earliest, latest)
        rows = np.empty(len(source), self._layout.prediction)
        rows["layout"] = self._layout.number
        rows["version_digest"] = source["version"]
        rows["version"] = self.versions.admit(source["version"], arrival, events.names)
        rows["arrival"] = arrival
        rows["age"] = np.maximum(arrival - source["time"], 0)
        for name in ("decision", "shadow", "in_sample", "weight", "scores"):
            rows[name] = source[name]
        _copy_amounts(source, rows)
        for column, name in enumerate(self._monitor.slices):
            digests = source["slices"][:, column]
            rows[slice_column(name)] = self.slices[column].admit(digests, arrival, events.names)

        served, shadow = rows["served"], source["shadow"]
        hides = np.isin(source["decision"], self._monitor.unobserved_indexes)
        hidden = np.where(source["holdout"], Served.HOLDOUT, Served.UNOBSERVED)
        served["rank"] = np.where(shadow, Served.UNKNOWN, np.where(hides, hidden, Served.OBSERVED))
        served["version"] = np.where(shadow, 0, rows["version"])
        served["decision"] = np.where(shadow, -1, source["decision"])
        served["weight"] = source["weight"]
        return Arrivals(source["id"], rows, np.zeros(len(rows), bool))

    def outcomes(self, events: Events, earliest: int, latest: int) -> Arrivals:
        source, arrival = _in_order(events.outcomes, earliest, latest)
        rows = np.zeros(len(source), HELD_OUTCOME)
        rows["arrival"] = arrival
        for name in ("time", "label", "weight"):
            rows[name] = source[name]
        _copy_amounts(source, rows)
        return Arrivals(source["id"], rows, source["corrects_only"])

    def save(self) -> None:
        for roster in (self.versions, *self.slices):
            roster.save()


def _in_order(rows: Rows, earliest: int, latest: int) -> tuple[Rows, NDArray[Any]]:
    arrival = rows["arrival"]
    if np.any(arrival[1:] < arrival[:-1]):
        rows = rows.take(np.argsort(arrival, kind="stable"))
    return rows, np.clip(rows["arrival"], earliest, latest)


def _copy_amounts(source: Rows, rows: Rows) -> None:
    given = ~np.isnan(source["amount"])
    rows["has_amount"] = given
    rows["amount"] = np.where(given, source["amount"], 0.0)
