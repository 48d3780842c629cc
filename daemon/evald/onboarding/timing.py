"""Which column is the time, and how it is spelled."""

import re
from itertools import islice, product
from typing import Any

from evald.clock import wall_clock
from evald.config.load import UNKNOWN
from evald.decode.instants import TimeReader
from evald.onboarding.columns import Column
from evald.onboarding.entries import DraftEntry
from evald.onboarding.names import Guess, best, fit
from evald.times import DAY, SECOND

_DATES = [
    *(mark.join(order) for mark in "/-." for order in (["%d", "%m", "%Y"], ["%m", "%d", "%Y"])),
    *(mark.join(order) for mark in "/-." for order in (["%d", "%m", "%y"], ["%m", "%d", "%y"])),
    *("%y/%m/%d", "%y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"),
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", "%H%M%S"]
_PATTERNS = [date + clock for date, clock in product(_DATES, _CLOCKS)]
_PATTERNS += ["%Y%m%d%H%M", "%Y%m%d%H", "%Y%m", "%Y-%m"]
_CELLS_TRIED = 20
_EARLIEST_EPOCH = 10**9 * SECOND  # 2001: smaller numbers are more often counts or ids
_NO_ZONE = re.compile(r".*[0-9]:[0-9]{2}(:[0-9.]+)?( ?[AP]M)?", re.IGNORECASE)


def guess_time(columns: list[Column]) -> Guess | None:
    return best(filter(is_time, columns), "time")


def is_time(column: Column) -> bool:
    if column.numbers and not fit(column, "time"):
        return False
    return _is_standard(column) or bool(_patterns(_first_cells(column)))


def spelling(column: Column) -> list[DraftEntry]:
    """The keys that its source needs in order to read it."""
    entries = []
    if not _is_standard(column):
        # All cells have a say, as a single 13 tells the day from the month.
        cells = list(dict.fromkeys(column.cells.values()))
        counts = {p: _count_read(cells, p) for p in _patterns(_first_cells(column))}
        likeliest = [pattern for pattern in counts if counts[pattern] == max(counts.values())]
        if len(likeliest) == 1:
            entries.append(DraftEntry("time_format", likeliest[0]))
        else:
            choices = " or ".join(f'"{pattern}"' for pattern in likeliest)
            doubt = f"a time such as {cells[0]} is ambiguous. Write {choices}."
            entries.append(DraftEntry("time_format", UNKNOWN, doubt))
    if any(_NO_ZONE.fullmatch(re.sub("[+-][0-9:]+$", "Z", str(c))) for c in _first_cells(column)):
        doubt = "the times name no zone, so they are read as UTC."
        entries.append(DraftEntry("time_zone", "Europe/Berlin", doubt, is_off=True))
    return entries


def _first_cells(column: Column) -> list[Any]:
    return list(islice(column.cells.values(), _CELLS_TRIED))


def _is_standard(column: Column) -> bool:
    cells = _first_cells(column)
    times = [time for time in map(TimeReader(None, None).read, cells) if isinstance(time, int)]
    if column.numbers:
        times = [time for time in times if _EARLIEST_EPOCH < time < wall_clock() + 365 * DAY]
    return 2 * len(times) > len(cells)


def _patterns(cells: list[Any]) -> list[str]:
    texts = [cell for cell in cells if re.search("[0-9]{6}|[0-9][-/. ].*[0-9]{2}", str(cell))]
    if 2 * len(texts) <= len(cells):  # spares most columns the many patterns
        return []
    return [pattern for pattern in _PATTERNS if 2 * _count_read(texts, pattern) > len(cells)]


def _count_read(cells: list[Any], pattern: str) -> int:
    return sum(isinstance(time, int) for time in map(TimeReader(pattern, None).read, cells))
