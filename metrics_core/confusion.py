"""The confusion matrix, with the sums that price it under any costs."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from metrics_core.batches import Pairs, W
from metrics_core.grouping import sum_by
from metrics_core.summary import CellTable, Floats, Ints


class Confusion(CellTable[Pairs]):
    """A count and the five sums for each [class, decision].

    `decisions` is the number of columns: one for each class, then any that name no class.

    >>> confusion = Confusion(2)
    >>> confusion.add(Pairs([0, 0, 1, 1, 1], [0, 1, 1, 1, 0], weight=[4, 1, 1, 1, 3]))
    >>> confusion.counts.tolist(), confusion.weights.tolist()
    ([[1, 1], [1, 2]], [[4.0, 1.0], [3.0, 2.0]])
    """

    def __init__(self, classes: int, decisions: int | None = None) -> None:
        self.classes = classes
        self.decisions = classes if decisions is None else decisions
        if not 0 < classes <= self.decisions:
            raise ValueError("there must be a class, and a decision for each class")
        super().__init__((self.classes, self.decisions), (5,))

    @classmethod
    def from_sums(cls, counts: ArrayLike, sums: ArrayLike) -> Self:
        """From counts of shape (classes, decisions) and sums of shape (classes, decisions, 5)."""
        confusion = cls(*np.shape(counts))
        confusion.counts[:] = counts
        confusion.sums[:] = sums
        return confusion

    @property
    def weights(self) -> Floats:
        return np.maximum(self.sums[..., W], 0)  # taking back a vast weight can overshoot

    @property
    def _arguments(self) -> tuple[Any, ...]:
        return self.classes, self.decisions

    def _tabulate(self, batch: Pairs) -> tuple[Ints, Floats]:
        cells = batch.cells(self.classes, self.decisions)
        counts, sums = sum_by(cells, batch.terms, self.classes * self.decisions)
        return counts.reshape(self._cells_shape), sums.reshape(self._sums_shape)
