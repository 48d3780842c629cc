"""Holds raw records, as Kafka, files and HTTP requests all hand them to the decoder."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

Headers = Sequence[tuple[str, bytes | None]]
Integers = Sequence[int] | NDArray[np.int64]
T = TypeVar("T")
_ItemBuilder = Callable[[slice], Sequence[Any]]


class TooManyRecordsError(Exception):
    """A request holds more records than the limit allows, so none of them is taken."""


@dataclass(frozen=True)
class Records:
    """Consecutive records of one partition, file or request, as parallel columns."""

    origin: str
    positions: Integers
    # Messages are bytes, or None if null. The rows of a table are maps from column to cell.
    values: Sequence[bytes | None] | Sequence[Mapping[str, Any]]
    # When each record reached evald. A file has none, and its events arrive at their own `time`.
    arrivals: Integers | None = None
    keys: Sequence[bytes | None] | None = None
    headers: Sequence[Headers] | None = None
    # The Kafka timestamps, from which the arrivals are worked out.
    timestamps: Integers | None = None
    # If records of a file may share a line, this counts those before each one on its line.
    ordinals: Integers | None = None

    def may_have_header(self, name: str) -> bool:
        """Returns False only if no record has this header. It does not force lazy headers.

        A caller can then skip reading the headers one by one.
        """
        if isinstance(self.headers, LazyColumn):
            return name in self.headers.names
        return any(self.headers or ())

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, part: slice) -> Self:
        return replace(self, **{name: column[part] for name, column in self._columns().items()})

    def __add__(self, later: Self) -> Self:
        """Appends later records, which must have the same origin and the same columns."""
        if not len(self):
            return later
        columns = later._columns().items()
        return replace(later, **{name: _concatenate(getattr(self, name), c) for name, c in columns})

    def _columns(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "origin" and v is not None}


class LazyColumn(Sequence[T]):
    """A column whose items are built only when one is first read.

    Kafka keys and headers are seldom used, and messages may be decoded in another process.
    Slicing a lazy column, or adding two together, builds nothing. It consists of runs, each a
    function that builds a slice of the items of one record batch, with the range of those items
    that the column includes.

    >>> column = LazyColumn([(lambda part: list("abcd")[part], range(4))])
    >>> list(column[3:] + column[:2])
    ['d', 'a', 'b']
    """

    def __init__(
        self, runs: Sequence[tuple[_ItemBuilder, range]], names: Collection[str] = ()
    ) -> None:
        self._runs = [(build, places) for build, places in runs if places]
        self._length = sum(len(places) for _, places in runs)
        self.names = names  # For a column of headers, this has every name that occurs.

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def __getitem__(self, part: Any) -> Any:
        if not isinstance(part, slice) or part.step is not None:
            return self._items[part]
        start, stop, _ = part.indices(self._length)
        runs = []
        for build, places in self._runs:
            runs.append((build, places[max(start, 0) : max(stop, 0)]))
            start, stop = start - len(places), stop - len(places)
        return LazyColumn(runs, self.names)

    def __add__(self, later: "LazyColumn[T]") -> "LazyColumn[T]":
        return LazyColumn(self._runs + later._runs, {*self.names, *later.names})

    @cached_property
    def _items(self) -> list[T]:
        runs = (build(slice(places.start, places.stop)) for build, places in self._runs)
        return list(chain.from_iterable(runs))


def _concatenate(earlier: Any, later: Any) -> Any:
    if isinstance(later, np.ndarray):
        return np.concatenate([earlier, later])
    if isinstance(earlier, LazyColumn) and isinstance(later, LazyColumn):
        return earlier + later
    return [*earlier, *later]
