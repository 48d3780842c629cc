"""What every summary is. Each metric is a pure function of one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Columns = Mapping[str, Any]  # arrays, or the columns of a part
Batch = TypeVar("Batch")

_MOST_SUMS_IN_FULL = 1024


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

    def compact(self) -> None:
        """Frees any buffers, as little more will be added."""

    @property
    @abstractmethod
    def count(self) -> int:
        """How many rows it holds."""

    @abstractmethod
    def to_columns(self) -> dict[str, Any]:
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


class CellTable(Summary[Batch]):
    """A summary of fixed size: cells, each with a count and some sums.

    With many classes most cells are empty. So a large table holds only the others after a
    change, and is laid out in full when `counts` or `sums` is read.
    """

    def __init__(self, cells: tuple[int, ...], sums: tuple[int, ...]) -> None:
        self._cells_shape, self._sums_shape = cells, cells + sums
        self._full: tuple[Ints, Floats] | None = None
        self._sparse: Columns = {}  # while it is not laid out; replaced and never changed

    @property
    def counts(self) -> Ints:
        return (self._full or self._lay_out())[0]

    @property
    def sums(self) -> Floats:
        return (self._full or self._lay_out())[1]

    @property
    def count(self) -> int:
        if self._full:
            return int(self.counts.sum())
        return int(self._sparse["counts"].sum()) if self._sparse else 0

    def to_columns(self) -> dict[str, NDArray[Any]]:
        if self._sparse:
            return {name: column.copy() for name, column in self._sparse.items()}
        cells = np.flatnonzero(self.counts)
        sums = self.sums.reshape(self.counts.size, -1)
        return {"cells": cells, "counts": self.counts.flat[cells], "sums": sums[cells]}

    def restore(self, columns: Columns) -> None:
        self._full, self._sparse = None, {name: np.array(columns[name]) for name in columns}

    @abstractmethod
    def _tabulate(self, batch: Batch) -> tuple[Ints, Floats]:
        """The counts and sums of one batch."""

    def _apply(self, batch: Batch, sign: int) -> None:
        new_counts, new_sums = self._tabulate(batch)
        counts, sums = self.counts, self.sums
        if sign > 0:
            counts += new_counts
            sums += new_sums
        else:
            counts -= new_counts
            sums -= new_sums
            sums[counts == 0] = 0  # and not what rounding left
        self._shrink()

    def _fill(self, parts: Sequence[Self]) -> None:
        for part in parts:
            if part._full:
                counts, sums = self.counts, self.sums
                counts += part.counts
                sums += part.sums
            elif part._sparse:
                self._add_cells(part._sparse)
        self._shrink()

    def _lay_out(self) -> tuple[Ints, Floats]:
        self._full = full = np.zeros(self._cells_shape, np.int64), np.zeros(self._sums_shape)
        if self._sparse:
            self._add_cells(self._sparse)
            self._sparse = {}
        return full

    def _add_cells(self, columns: Columns) -> None:
        self.counts.flat[columns["cells"]] += columns["counts"]
        self.sums.reshape(self.counts.size, -1)[columns["cells"]] += columns["sums"]

    def _shrink(self) -> None:
        if self._full and self._full[1].size > _MOST_SUMS_IN_FULL:
            self._full, self._sparse = None, self.to_columns()


def ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator > 0 else None
