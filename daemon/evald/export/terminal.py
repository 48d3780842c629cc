"""Plain text that is safe to print, in 100 columns. Nothing here is markup."""

import math
import sys
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

WIDTH = 100
UNDEFINED = "-"
_GAP = "  "


def printable(text: str) -> str:
    """Control characters, which could move the cursor or fake a line, are shown as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def short(name: str, width: int = 30) -> str:
    """Long names tend to differ at one end or the other, so the middle goes."""
    name = printable(name)
    if cell_len(name) <= width:
        return name
    tail = set_cell_size(name[::-1], width // 2)[::-1]
    return f"{set_cell_size(name, width - 1 - width // 2)}…{tail}"


def paragraph(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + _GAP,
        break_on_hyphens=False,
    )


def grid(rows: Sequence[Sequence[str]], names: int = 1) -> list[str]:
    """Aligned columns, after an empty line. The first `names` hold words, and the rest figures.

    Figures that do not fit go into a further grid, beside the same names.
    """
    from rich.console import Console  # slow to import, and only tables need these
    from rich.table import Table
    from rich.text import Text

    cells = [[short(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    groups = [list(range(names))]
    for column in range(names, len(widths)):
        needed = sum(len(_GAP) + widths[c] for c in [*groups[-1], column])
        if needed > WIDTH and len(groups[-1]) > names:
            groups.append(list(range(names)))
        groups[-1].append(column)
    console = Console(width=sys.maxsize, color_system=None)  # `groups` has already fitted them
    lines = []
    for group in groups:
        table = Table(box=None, show_header=False, padding=(0, 0, 0, len(_GAP)))
        for column in group:
            table.add_column(justify="left" if column < names else "right", no_wrap=True)
        for row in cells:
            table.add_row(*(Text(row[column]) for column in group))  # a str would be markup
        drawn = console.render_lines(table, pad=False)
        lines += ["", *("".join(segment.text for segment in line).rstrip() for line in drawn)]
    return lines


def number(value: float | None, digits: int = 4) -> str:
    """Whole numbers in full, and others to four significant digits or more."""
    if value is None:
        return UNDEFINED
    if abs(value) >= 1e12 or 0 < abs(value) < 1e-6:
        return f"{value:.{digits}g}"
    if value == round(value):
        return f"{round(value):,}"
    places = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    return f"{value:,.{places}f}".rstrip("0").rstrip(".") if places else f"{value:,.0f}"


def rate(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    return number(value, 2) if 0 < abs(value) < 0.001 else f"{value:.4f}"


def with_error(shown: str, error: float | None) -> str:
    return shown if error is None or shown == UNDEFINED else f"{shown} ± {number(error, 2)}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"
