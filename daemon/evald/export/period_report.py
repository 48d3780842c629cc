"""Periods as JSON and as CSV. What is undefined is absent from the one, and empty in the other."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from evald import limits
from evald.config.monitor import Monitor
from evald.export.spreadsheet import as_text, csv_text
from evald.gauges.calendar import moment_of
from evald.gauges.period_query import PeriodQuery
from evald.gauges.periods import Period

_COLUMNS = [field.name for field in fields(Period) if field.name != "confusion"]


def json_rows(rows: Sequence[Period], query: PeriodQuery) -> list[dict[str, Any]]:
    def json_row(row: Period) -> dict[str, Any]:
        confusion: dict[str, dict[str, float]] = {}
        for (actual, predicted), weight in row.confusion.items():
            confusion.setdefault(actual, {})[predicted] = _plain(weight)
        named = zip(
            [*_COLUMNS, "confusion"], [*_values(row, query), confusion or None], strict=True
        )
        return {name: value for name, value in named if value is not None}

    return list(map(json_row, rows))


def csv_report(
    tables: Mapping[str, Sequence[Period]], monitors: Mapping[str, Monitor], query: PeriodQuery
) -> str:
    """The periods of each named monitor, under one header."""
    cells = {cell: None for name, rows in tables.items() for cell in _cells(rows, monitors[name])}
    header = ["monitor", "version", "slice", *_COLUMNS, *(f"confusion:{a}:{p}" for a, p in cells)]
    lines = (
        [
            *map(as_text, (name, query.version, query.slice)),
            *_values(row, query),
            *(
                _plain(row.confusion.get(cell, _absent(row, monitors[name], cell)))
                for cell in cells
            ),
        ]
        for name, rows in tables.items()
        for row in rows
    )
    return csv_text([header]) + csv_text(lines)


def _cells(rows: Sequence[Period], monitor: Monitor) -> list[tuple[str, str]]:
    cells = [(actual, decision) for actual in monitor.classes for decision in monitor.all_decisions]
    if len(monitor.classes) <= limits.CLASSES_IN_FULL:
        return cells
    seen = {cell for row in rows for cell in row.confusion}
    return [cell for cell in cells if cell in seen]


def _absent(row: Period, monitor: Monitor, cell: tuple[str, str]) -> int | None:
    """With many classes a row lists no empty cell."""
    is_known = row.cost is not None and cell[0] in monitor.classes
    return 0 if is_known and cell[1] in monitor.all_decisions else None


def _values(row: Period, query: PeriodQuery) -> list[Any]:
    times = (
        None if at is None else moment_of(at, query.zone).isoformat().replace("+00:00", "Z")
        for at in (row.start, row.end)
    )
    return [*times, *(_plain(getattr(row, name)) for name in _COLUMNS[2:])]


def _plain(value: Any) -> Any:
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value
