"""Predictions, grouped by the period in which they were made, with the labels that they have."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from metrics_core.summary import Floats

Rows = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Cohorts:
    """Ages are in seconds. Both tables have the keys `period`, `version`, `served`, `decision` and
    `bin` (of the score), and the sums `count`, `w` (weight) and `wa` (weight × amount).
    """

    shape: tuple[int, int, int]  # decisions, bins, classes
    youngest: Floats  # the least age of a prediction in each period
    oldest: Floats
    made: Rows  # also `labellable`, the count of those whose truth can be seen, and `chances`
    labelled: Rows  # also the keys `actual`, and `band` of delay

    def where(self, key: str, value: object) -> Self:
        made, labelled = (kept(rows, rows[key] == value) for rows in (self.made, self.labelled))
        return replace(self, made=made, labelled=labelled)

    def made_by(self, column: str, *keys: str) -> Floats:
        return self.table(self.made, self.made[column], *keys)

    def labelled_by(self, column: str, *keys: str) -> Floats:
        return self.table(self.labelled, self.labelled[column], *keys).clip(0)

    def table(self, rows: Rows, values: NDArray[Any], *keys: str) -> Floats:
        """The sums of the values, with an axis for each key and then one for any columns."""
        sizes = dict(zip(("decision", "bin", "actual"), self.shape, strict=True))
        shape = [(sizes | {"period": len(self.oldest)})[key] for key in keys]
        places = np.ravel_multi_index([rows[key] for key in keys], shape)
        columns = values.T if values.ndim > 1 else [values]
        sums = [np.bincount(places, column, math.prod(shape)) for column in columns]
        return np.stack(sums, axis=-1).astype(np.float64).reshape((*shape, *values.shape[1:]))


def kept(rows: Rows, wanted: NDArray[np.bool_]) -> Rows:
    if wanted.all():
        return rows
    places = np.flatnonzero(wanted)
    return {name: column[places] for name, column in rows.items()}


def divided(top: Any, bottom: Any, otherwise: Any = 0.0) -> Floats:
    """Elementwise, with `otherwise` where the bottom is not above 0."""
    return np.asarray(np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), otherwise))
