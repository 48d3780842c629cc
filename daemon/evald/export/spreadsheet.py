"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
from collections.abc import Iterable, Sequence

CONTENT_TYPE = "text/csv; charset=utf-8"


def as_text(text: str | None) -> str | None:
    """With an apostrophe before what could be run as a formula, or read as a number or a date."""
    return text if not text or text[0].isalpha() else f"'{text}"


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """None is an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
