"""What every source hands over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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

    def __len__(self) -> int:
        return len(self.values)
