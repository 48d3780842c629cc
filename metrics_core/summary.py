"""What every summary is. Each metric is a pure function of one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Columns = Mapping[str, NDArray[Any]]
Batch = TypeVar("Batch")


class Summary(ABC, Generic[Batch]):
    """Additive: however a stream is split, the parts merge into the summary of the whole."""

    def add(self, batch: Batch) -> None:
        self._apply(batch, 1)

    def take_back(self, batch: Batch) -> None:
        """Undoes the `add` of these rows, which this summary must hold."""
        self._apply(batch, -1)

    def merge(self, *others: Self) -> Self:
        """A new summary of all that this one and the others hold."""
        if any(other._arguments != self._arguments for other in others):
            raise ValueError("only summaries built with the same arguments can be merged")
        merged = type(self)(*self._arguments)
        merged._fill([self, *others])
        return merged

    @property
    @abstractmethod
    def count(self) -> int:
        """How many rows it holds."""

    @abstractmethod
    def to_columns(self) -> dict[str, NDArray[Any]]:
        """Its state as named arrays of plain numbers, which later changes leave alone."""

    @abstractmethod
    def restore(self, columns: Columns) -> None:
        """Fills an empty summary from the columns of one built with the same arguments."""

    @property
    def _arguments(self) -> tuple[Any, ...]:
        return ()

    @abstractmethod
    def _apply(self, batch: Batch, sign: int) -> None: ...

    @abstractmethod
    def _fill(self, parts: Sequence[Self]) -> None: ...


class Table(Summary[Batch]):
    """A summary of fixed size: cells, each with a count and some sums."""

    def __init__(self, cells: tuple[int, ...], sums: tuple[int, ...]) -> None:
        self.counts: Ints = np.zeros(cells, np.int64)
        self.sums: Floats = np.zeros(cells + sums)

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    def to_columns(self) -> dict[str, NDArray[Any]]:
        cells = np.flatnonzero(self.counts)
        sums = self.sums.reshape(self.counts.size, -1)
        return {"cells": cells, "counts": self.counts.flat[cells], "sums": sums[cells]}

    def restore(self, columns: Columns) -> None:
        self.counts.flat[columns["cells"]] = columns["counts"]
        self.sums.reshape(self.counts.size, -1)[columns["cells"]] = columns["sums"]

    @abstractmethod
    def _tabulate(self, batch: Batch) -> tuple[Ints, Floats]:
        """The counts and sums of one batch."""

    def _apply(self, batch: Batch, sign: int) -> None:
        counts, sums = self._tabulate(batch)
        if sign > 0:
            self.counts += counts
            self.sums += sums
        else:
            self.counts -= counts
            self.sums -= sums
            self.sums[self.counts == 0] = 0  # and not what rounding left

    def _fill(self, parts: Sequence[Self]) -> None:
        for part in parts:
            self.counts += part.counts
            self.sums += part.sums


def ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator > 0 else None
