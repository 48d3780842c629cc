"""Counts and sums under integer keys, for tables too sparse to lay out in full."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from metrics_core.batches import Keyed
from metrics_core.grouping import distinct, sum_by
from metrics_core.summary import Columns, Floats, Ints, Summary


class KeyedSums(Summary[Keyed]):
    """A count and the five sums for each key that has rows, in the order of the keys.

    >>> sums = KeyedSums()
    >>> sums.add(Keyed([7, 7, 3, 7, 9], amount=[10, 20, 5, 30, 1]))
    >>> sums.take_back(Keyed([9], amount=[1]))
    >>> sums.keys.tolist(), sums.counts.tolist(), sums.sums[:, 1].tolist()
    ([3, 7], [1, 3], [5.0, 60.0])
    """

    def __init__(self) -> None:
        self.keys: Ints = np.empty(0, np.int64)
        self.counts: Ints = np.empty(0, np.int64)
        self.sums: Floats = np.empty((0, 5))

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    def to_columns(self) -> dict[str, NDArray[Any]]:
        return {"keys": self.keys.copy(), "counts": self.counts.copy(), "sums": self.sums.copy()}

    def restore(self, columns: Columns) -> None:
        self._group(columns["keys"], columns["counts"], columns["sums"])

    def _apply(self, batch: Keyed, sign: int) -> None:
        keys, places = distinct(batch.keys)
        counts, sums = sum_by(places, batch.terms, len(keys))
        places = self._make_room(keys)
        self.counts[places] += sign * counts
        self.sums[places] += sign * sums
        if sign < 0:
            held = self.counts != 0
            self.keys, self.counts, self.sums = self.keys[held], self.counts[held], self.sums[held]

    def _make_room(self, keys: Ints) -> Ints:
        """The place of each of these sorted keys, once those not seen before have one."""
        if not len(self.keys):
            self.keys, self.counts = keys, np.zeros(len(keys), np.int64)
            self.sums = np.zeros((len(keys), 5))
        places = self.keys.searchsorted(keys)
        new = keys[self.keys.take(places, mode="clip") != keys]
        if not len(new):
            return places
        gaps = self.keys.searchsorted(new)
        self.keys = np.insert(self.keys, gaps, new)
        self.counts = np.insert(self.counts, gaps, 0)
        self.sums = np.insert(self.sums, gaps, 0, axis=0)
        return self.keys.searchsorted(keys)

    def _fill(self, parts: Sequence[Self]) -> None:
        self._group(
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.sums for part in parts]),
        )

    def _group(self, keys: Ints, counts: Ints, sums: Floats) -> None:
        self.keys, places = distinct(keys)
        self.counts = np.bincount(places, counts).astype(np.int64)
        _, self.sums = sum_by(places, sums.T, len(self.keys))
