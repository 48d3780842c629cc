"""What every source hands over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

Headers = Sequence[tuple[str, bytes | None]]


class TooManyRecordsError(Exception):
    """A request holds more than its limit, and none of it is taken."""


@dataclass(frozen=True)
class Records:
    """Consecutive records of one partition, file or request, as parallel columns."""

    origin: str
    positions: Sequence[int]
    # Messages are bytes, or None if null. The rows of a table are maps from column to cell.
    values: Sequence[bytes | None] | Sequence[Mapping[str, Any]]
    # None for a file, whose events arrive at their own `time`.
    arrivals: Sequence[int] | None = None
    keys: Sequence[bytes | None] | None = None
    headers: Sequence[Headers] | None = None
    # As their producers stamped them, where the arrivals have been worked out from that.
    timestamps: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, part: slice) -> Self:
        return replace(self, **{name: column[part] for name, column in self._columns().items()})

    def __add__(self, later: Self) -> Self:
        if not len(self):
            return later
        joined: dict[str, Any] = {
            name: [*getattr(self, name), *column] for name, column in later._columns().items()
        }
        return replace(later, **joined)

    def _columns(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "origin" and v is not None}
