"""Decoded events become the rows that the join holds, in order of arrival."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evald.config.monitor import Monitor
from evald.decode.columns import Events, Rows, joined_rows
from evald.join.rows import HELD_OUTCOME, Layout, Served, Tag, slice_column

# Added to turns, so that in one instant predictions go first, then outcomes, then deadlines.
OUTCOME_TURNS, DEADLINE_TURNS = 2**60, 2**61


@dataclass(frozen=True)
class Arrivals:
    """Rows of one stream, and the id of each."""

    ids: NDArray[np.void]
    rows: Rows
    amends: NDArray[np.bool_]  # an outcome from a `corrects_only` source
    turns: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(self.ids[part], self.rows[part], self.amends[part], self.turns[part])

    def __add__(self, later: Self) -> Self:
        if not self:
            return later
        return type(self)(
            np.concatenate([self.ids, later.ids]),
            joined_rows([self.rows, later.rows]),
            np.concatenate([self.amends, later.amends]),
            np.concatenate([self.turns, later.turns]),
        )

    def split(self, clock: int) -> tuple[Self, Self]:
        """Those that have arrived by the clock, and the rest."""
        count = int(np.searchsorted(self.rows["arrival"], clock, side="right"))
        return self[:count], self[count:]


def held_predictions(
    events: Events, monitor: Monitor, layout: Layout, earliest: int, latest: int
) -> Arrivals:
    source, arrival = _in_order(events.predictions, earliest, latest)
    rows = np.empty(len(source), layout.prediction)
    rows["layout"] = layout.number
    rows["arrival"] = arrival
    rows["age"] = arrival - source["time"]
    for name in ("has_time", "shadow", "in_sample", "positional", "implied"):
        rows[name] = source[name]
    for name in ("version", "label", "decision", "weight", "scores", "position"):
        rows[name] = source[name]
    layout.origins.admit(events.origins)
    rows["origin"] = layout.origins.codes(source["origin"])
    _copy_amounts(source, rows)
    for column, name in enumerate(monitor.slices):
        rows[slice_column(name)] = source["slices"][:, column]

    served, shadow = rows["served"], source["shadow"]
    hides = np.isin(source["decision"], monitor.unobserved_indexes)
    hidden = np.where(source["holdout"], Served.HOLDOUT, Served.UNOBSERVED)
    served["rank"] = np.where(shadow, Served.UNKNOWN, np.where(hides, hidden, Served.OBSERVED))
    served["version"] = np.where(shadow, 0, source["version"])
    served["decision"] = np.where(shadow, -1, source["decision"])
    served["weight"] = source["weight"]
    return Arrivals(source["id"], rows, np.zeros(len(rows), bool), source["turn"])


def held_outcomes(events: Events, earliest: int, latest: int) -> Arrivals:
    source, arrival = _in_order(events.outcomes, earliest, latest)
    rows = np.zeros(len(source), HELD_OUTCOME)
    rows["tag"], rows["arrival"] = Tag.OUTCOME, arrival
    for name in ("time", "label", "weight"):
        rows[name] = source[name]
    _copy_amounts(source, rows)
    return Arrivals(source["id"], rows, source["corrects_only"], source["turn"] + OUTCOME_TURNS)


def with_own_labels(predictions: Rows, layout: Layout) -> Rows:
    """Each beside the label of its own record. Weight and amount stay with the prediction."""
    pairs = np.zeros(len(predictions), layout.pair)
    pairs["prediction"], outcome = predictions, pairs["outcome"]
    outcome["tag"], outcome["label"], outcome["weight"] = Tag.OUTCOME, predictions["label"], 1
    outcome["arrival"] = predictions["arrival"]
    outcome["time"] = predictions["arrival"] - predictions["age"]
    return pairs


def _in_order(rows: Rows, earliest: int, latest: int) -> tuple[Rows, NDArray[Any]]:
    arrival = rows["arrival"]
    if np.any(arrival[1:] < arrival[:-1]):
        rows = rows.take(np.argsort(arrival, kind="stable"))
    return rows, np.clip(rows["arrival"], earliest, latest)


def _copy_amounts(source: Rows, rows: Rows) -> None:
    given = ~np.isnan(source["amount"])
    rows["has_amount"] = given
    rows["amount"] = np.where(given, source["amount"], 0.0)
