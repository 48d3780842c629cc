"""A spreadsheet's sheet, through calamine. It is then read as the CSV that it would be saved as."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from evald.errors import EvaldError
from evald.files.chunk import Chunk, TableHints, column_key
from evald.files.delimited import read_delimited
from evald.files.layout import HEAD_LINES

_ROUNDED_FROM = 1e15  # a spreadsheet keeps 15 digits


def read_workbook(origin: str, content: bytes, hints: TableHints) -> Iterator[Chunk]:
    """Positions are the sheet's row numbers."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if hints.sheet not in [None, *book.sheet_names]:
            raise EvaldError(f"{origin} has no sheet {hints.sheet!r}, only {', '.join(shown)}")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in ([hints.sheet] if hints.sheet else shown)
        }
    except CalamineError as error:
        raise EvaldError(
            f"cannot read {origin} as a workbook ({error}). Unpack it if it is an archive, or "
            "else save it as CSV"
        ) from None
    text = io.StringIO()
    rows = _only_table(origin, sheets, hints)
    mark = hints.decimal or "."
    csv.writer(text, lineterminator="\n").writerows([_text(c, mark) for c in row] for row in rows)
    return read_delimited(origin, iter([text.getvalue()]), replace(hints, delimiter=","))


def _only_table(origin: str, sheets: dict[str, list[Any]], hints: TableHints) -> list[Any]:
    """Notes and summaries are told from the table by naming fewer than two of its columns."""
    filled = [name for name, rows in sheets.items() if rows]
    tables = [
        name
        for name in filled
        if any(
            len(hints.columns & {column_key(str(cell)) for cell in row}) > 1
            for row in sheets[name][:HEAD_LINES]
        )
    ] or filled
    if len(tables) > 1:
        raise EvaldError(
            f"{origin} has the sheets {', '.join(tables)}: set `sheet` on its source, or give "
            "`evald init` --sheet"
        )
    return sheets[tables[0]] if tables else []


def _text(cell: Any, mark: str) -> str:
    if isinstance(cell, float):
        if abs(cell) >= _ROUNDED_FROM:
            return f"{cell:.15E}"  # which is refused as an id
        return repr(cell).removesuffix(".0").replace(".", mark)
    # An error such as #N/A has its text as a value. A line break would shift the row numbers.
    return " ".join(str(getattr(cell, "value", cell)).splitlines())
