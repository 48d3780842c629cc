"""What the readers of files take, and what they give."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evald.records import Records

CHUNK_ROWS = 10_000


def column_key(name: str) -> str:
    """Case and outer spaces do not count in a column's name."""
    return name.strip().casefold()


@dataclass(frozen=True)
class TableHints:
    """What is known of a table before it is opened. Columns are given by their keys."""

    columns: frozenset[str] = frozenset()  # the header is the row that names most of these
    number_columns: frozenset[str] = frozenset()
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    sheet: str | None = None
    id_columns: frozenset[str] = frozenset()
    holds_messages: bool = False  # the source says itself where a JSON object has its rows
    refuses_weight: bool = False  # the source does not say what a column of that name is
    only: frozenset[str] | None = None  # other columns may be left out

    def wants(self, name: str) -> bool:
        """A column named `a.b` may be what the path `a.b` leads to."""
        key = column_key(name)
        return self.only is None or any(f"{key}.".startswith(f"{one}.") for one in self.only)


class BrokenRow(NamedTuple):
    line: int
    cause: str


@dataclass(frozen=True)
class Chunk:
    records: Records
    broken: list[BrokenRow] = field(default_factory=list)
