"""Finding a table's delimiter and its header, which a title or export details may precede."""

import csv
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from evald.errors import EvaldError
from evald.files.chunk import TableHints, column_key

HEAD_LINES = 100
_DELIMITERS = "\t;,|"


class TableLayout(NamedTuple):
    delimiter: str
    skipped: int  # lines above the header


def find_layout(origin: str, head: Sequence[str], hints: TableHints) -> TableLayout:
    """The header is the row that names most of the wanted columns.

    Failing that, it is the first row that is as wide as most others, and mostly filled.
    """
    ranks = {}
    for delimiter in hints.delimiter or _DELIMITERS:
        rows = [_cells(line, delimiter) for line in head]
        widths = Counter(len(row) for row in rows if any(row))
        for skipped, row in enumerate(rows):
            if len(row) < 2 or hints.skip_rows not in (None, skipped):
                continue
            named = len(hints.columns.intersection(map(column_key, row)))
            is_filled = 2 * sum(map(bool, row)) > len(row)
            ranks[TableLayout(delimiter, skipped)] = (named, is_filled, widths[len(row)], len(row))
    if not ranks:
        raise EvaldError(
            f"{origin} is not JSON or Parquet, and no header of two or more columns was found in "
            "it. If it is a table, set `delimiter` and `skip_rows` on its source"
        )
    return max(ranks, key=ranks.__getitem__)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
