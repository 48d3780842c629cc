"""CSV and its relatives. Every cell is text, and a broken row costs no other."""

import csv
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice

from evald import limits
from evald.errors import EvaldError
from evald.files.chunk import CHUNK_ROWS, BrokenRow, Chunk, TableHints, column_key
from evald.files.decimals import Decimals
from evald.files.layout import HEAD_LINES, find_layout
from evald.files.text import require_decoded
from evald.records import Records

_ROW_LINES = 1000  # bounds how far a stray quote can make the reader go back


def read_delimited(origin: str, blocks: Iterator[str], hints: TableHints) -> Iterator[Chunk]:
    csv.field_size_limit(limits.MESSAGE_BYTES)
    lines = _lines(origin, blocks, hints.encoding)
    head = list(islice(lines, HEAD_LINES + (hints.skip_rows or 0)))
    if not any(line.strip() for line in head):
        return
    delimiter, skipped, has_row_names = find_layout(origin, head, hints)
    rows = _Rows(chain(head[skipped:], lines), skipped + 1, delimiter)
    header = [""] * has_row_names + _header(origin, rows, hints)
    numbers = [name for name in header if column_key(name) in hints.number_columns]
    decimals = Decimals(origin, numbers, delimiter, hints.decimal)

    fitted = rows.fitted(header)
    while batch := list(islice(fitted, CHUNK_ROWS)):
        whole = [(line, row) for line, row in batch if not isinstance(row, str)]
        positions, values = [line for line, _ in whole], [row for _, row in whole]
        decimals.make_plain(values, positions)
        broken = [BrokenRow(line, cause) for line, cause in batch if isinstance(cause, str)]
        yield Chunk(Records(origin, positions, values), broken)


def _lines(origin: str, blocks: Iterator[str], encoding: str | None) -> Iterator[str]:
    first_line = 1
    for block in blocks:
        require_decoded(origin, block, first_line, encoding)
        lines = block.split("\n")
        first_line += len(lines)
        yield from lines


def _header(origin: str, rows: "_Rows", hints: TableHints) -> list[str]:
    try:
        header = rows.read()
    except csv.Error as error:
        raise EvaldError(f"{origin}, line {rows.line}: the header is broken: {error}") from None
    while header and not header[-1].strip():
        header.pop()
    for key, count in Counter(map(column_key, header)).items():
        if count > 1 and key in hints.columns:
            raise EvaldError(f"{origin} has {count} columns named {key!r}: rename all but one")
    return header


class _Rows:
    """The standard reader, able to go back to the second line of a row that proved broken."""

    def __init__(self, lines: Iterator[str], line: int, delimiter: str) -> None:
        self.line = line  # where the latest row began
        self._lines = lines
        self._taken: list[str] = []  # the lines of that row
        self._again: deque[str] = deque()
        self._reader = csv.reader(self, delimiter=delimiter, skipinitialspace=True, strict=True)

    def __iter__(self) -> "_Rows":
        return self

    def __next__(self) -> str:
        if len(self._taken) == _ROW_LINES:
            raise csv.Error("a quote is never closed")
        line = self._again.popleft() if self._again else next(self._lines)
        self._taken.append(line)
        if len(line) > limits.MESSAGE_BYTES:
            raise csv.Error(f"it is longer than {limits.MESSAGE_BYTES:,} characters")
        return line + "\n"

    def read(self) -> list[str]:
        self.line += len(self._taken)
        self._taken.clear()
        return next(self._reader)

    def fitted(self, header: list[str]) -> Iterator[tuple[int, dict[str, str] | str]]:
        """Each row that holds anything: its cells by column, or else what is wrong with it."""
        width = len(header)
        padded_width = 0  # some programs end every row with delimiters; the first row shows it
        while True:
            try:
                cells = self.read()
            except StopIteration:
                return
            except csv.Error as error:
                is_quote = len(self._taken) > 1 or str(error) == "unexpected end of data"
                cause = f"the row is broken: {'a quote is never closed' if is_quote else error}"
            else:
                if not "".join(cells).strip():
                    continue
                if len(cells) >= width and not "".join(cells[width:]).strip():
                    padded_width = padded_width or len(cells)
                    if len(cells) in (width, padded_width):
                        yield self.line, dict(zip(header, cells, strict=False))
                        continue
                cause = f"the header has {width} columns, but the row has {len(cells)}"
            self._again.extendleft(reversed(self._taken[1:]))
            del self._taken[1:]
            yield self.line, cause
