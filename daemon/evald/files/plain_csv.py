"""The quick way to read CSV: Arrow's, for a block in which each line is plainly one whole row.

Arrow is more lenient than the standard reader, and cannot name a line. So any block that the two
might read differently is left to that one.
"""

from collections.abc import Mapping

import numpy as np

from evald import limits
from evald.files.arrow_column import ArrowColumn
from evald.files.table import Table

_DELIMITERS = frozenset("\t;,|:")
_QUOTE, _SPACE, _LINE_END, _DELETE = b'" \n\x7f'


def read_plain(block: str, delimiter: str, width: int, places: Mapping[str, int]) -> Table | None:
    """Of `width` columns, those at `places`."""
    import pyarrow as pa  # slow to import, and only tables need it
    from pyarrow import csv

    if delimiter not in _DELIMITERS or not places:
        return None
    if len(block) > limits.MESSAGE_BYTES or block.startswith("\ufeff"):
        return None
    data = block.encode() + b"\n"
    if _QUOTE in data and not _has_sound_quotes(data, ord(delimiter)):
        return None
    wanted = list(map(str, places.values()))
    try:
        read = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                use_threads=False, block_size=len(data), column_names=list(map(str, range(width)))
            ),
            csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                include_columns=wanted,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(read) != np.count_nonzero(np.frombuffer(data, np.uint8) == _LINE_END):
        return None
    columns = [ArrowColumn(column.chunk(0)) for column in read.combine_chunks().columns]
    # The standard reader drops a space that starts a cell, and a row that is blank.
    firsts = np.array([column.first_bytes() for column in columns])
    if (firsts == _SPACE).any() or not ((firsts > _SPACE) & (firsts < _DELETE)).any(axis=0).all():
        return None
    return Table(dict(zip(places, columns, strict=True)), len(read))


def _has_sound_quotes(data: bytes, delimiter: int) -> bool:
    """Whether each one starts a cell, ends one, or is doubled inside one."""
    text = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(text == _QUOTE)
    outer = np.concatenate([text[quotes[::2] - 1], text[quotes[1::2] + 1]])  # text[-1] ends a line
    is_sound = (outer == delimiter) | (outer == _LINE_END) | (outer == _QUOTE)
    return len(quotes) % 2 == 0 and bool(is_sound.all())
