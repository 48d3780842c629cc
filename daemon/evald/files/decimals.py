"""Numbers as spreadsheets write them, turned into plain ones.

`0,5` and `1.234,5` can be read in one way only. `1,234` and `1.234` cannot: they follow the
source's `decimal`, or else the file's other numbers.
"""

import re
from collections.abc import Sequence

from evald.errors import EvaldError
from evald.files.table import Table, may_hold

_FIRST_ROWS = 100
_SPACES = " '\u2019\xa0\u202f"


def _number(mark: str, groupers: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}([{groupers}])[0-9]{{3}}(\1[0-9]{{3}})*"
    return re.compile(rf"[+-]?(?:{grouped}|[0-9]*)([{mark}][0-9]+)?([eE][+-]?[0-9]+)?")


_NUMBERS = {".": _number(".", "," + _SPACES), ",": _number(",", "." + _SPACES)}
_TO_PLAIN = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}
# Lines such as 0,5 and 2,5e-05, but not 1,234.
_PLAIN_COMMAS = re.compile(
    r"(?:(?!-?[1-9][0-9]{0,2},[0-9]{3}[eE\n])-?[0-9]*+(?:,[0-9]++)?(?:[eE][+-]?[0-9]++)?\n)*+"
)
_UNIT = r"(?:[A-Z]{0,2}[$¢-¥\u20a0-\u20c0]|[A-Z]{3}|%)"
# Its groups: what stands before the digits, the digits, and what stands after them.
WITH_UNIT = re.compile(rf"(\(?[+-]?(?:{_UNIT}\s?)?)([+-]?[0-9.,](?:.*[0-9])?)((?:\s?{_UNIT})?\)?)")
# With three zeros, 1.000 may be a thousand.
_EXACT_DECIMAL = re.compile(r"(?![0-9]{1,3}\.000$)(0|-?[1-9][0-9]*)\.00+")


def plain_readings(number: str) -> dict[str, str]:
    """By decimal mark."""
    return {
        mark: number.translate(_TO_PLAIN[mark])
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(number)
    }


def whole_id(cell: object) -> object:
    """A database writes 7 as `7.00` where its column is a decimal."""
    exact = isinstance(cell, str) and _EXACT_DECIMAL.fullmatch(cell.strip())
    return exact[1] if exact else cell


def _readings(cell: str) -> dict[str, str]:
    """A unit stays, since only the field can tell whether it belongs there."""
    readings = plain_readings(cell)
    if not readings and (parts := WITH_UNIT.fullmatch(cell)):
        return {mark: parts[1] + text + parts[3] for mark, text in plain_readings(parts[2]).items()}
    return readings


def _with_points(cells: list[str]) -> list[str] | None:
    """At once, if each is empty or has a decimal comma that could be nothing else, or no mark."""
    text = "\n".join(cells) + "\n"
    is_plain = text.count("\n") == len(cells) and _PLAIN_COMMAS.fullmatch(text)
    return text.replace(",", ".").splitlines() if is_plain else None


class Decimals:
    """The notation of one file."""

    def __init__(self, origin: str, columns: Sequence[str], delimiter: str, mark: str | None):
        self._origin = origin
        self._columns = columns
        self._stated = mark
        # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
        self._point_is_usual = delimiter != ";"
        self._seen: set[str] = set()
        self._first_guess: tuple[str, EvaldError] | None = None

    def settle(self, table: Table) -> bool:
        """Whether these rows plainly leave no doubt, for later ones to settle."""
        columns = [table.columns[name] for name in self._columns]
        if self._stated or self._seen or not any(may_hold(cells, ".", ",") for cells in columns):
            return True
        if not any(may_hold(cells, ",") for cells in columns):
            firsts = (cell for cells in columns for cell in cells[:_FIRST_ROWS])
            if any(plain_readings(cell).keys() == {"."} for cell in firsts):
                self._seen.add(".")
        return bool(self._seen)

    def make_plain(self, table: Table, lines: Sequence[int]) -> Table:
        plain, unsure = {}, []
        for column in self._columns:
            mark = self._known_mark()
            if not may_hold(table.columns[column], ",", *_SPACES, *([] if mark == "." else ["."])):
                continue
            cells = plain[column] = list(table.columns[column])
            if mark == "," and (pointed := _with_points(cells)):
                plain[column] = pointed
                continue
            readings_of = {cell: _readings(cell.strip()) for cell in set(cells)}
            for row, cell in enumerate(cells):
                readings = readings_of[cell]
                if len(set(readings.values())) > 1:
                    unsure.append((row, column, readings))
                elif readings:
                    cells[row] = next(iter(readings.values()))
                    self._seen.update(readings if len(readings) == 1 else ())

        for row, column, readings in unsure:
            cells = plain[column]
            cells[row] = readings[self._stated or self._guess(cells[row], column, lines[row])]
        if self._first_guess and self._seen - {self._first_guess[0]}:
            raise self._first_guess[1]
        return table.with_columns(plain)

    def _known_mark(self) -> str | None:
        return self._stated or (min(self._seen) if len(self._seen) == 1 else None)

    def _guess(self, cell: str, column: str, line: int) -> str:
        marks = self._seen or ({"."} if self._point_is_usual and "." in cell else set())
        if self._first_guess is None or len(marks) != 1:
            doubt = EvaldError(
                f"{self._origin}, line {line}: {cell.strip()} in column {column!r} may have a "
                "decimal mark or a thousands separator, and the file's other numbers do not "
                'settle it. Set `decimal: "."` or `decimal: ","` on its source'
            )
            if len(marks) != 1:
                raise doubt
            self._first_guess = (min(marks), doubt)
        return min(marks)
