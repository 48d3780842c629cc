"""History for a person: a row for each period and version."""

from evald.config.monitor import Monitor
from evald.export.figures import Figures
from evald.export.table import EXPECTED_COST, Row, quality_rows
from evald.export.terminal import UNDEFINED, grid, number
from evald.gauges import catalog
from evald.snapshot import MonitorSnapshot
from evald.times import DAY, MINUTE, format_duration, format_instant


class StepTable:
    def __init__(self, monitor: Monitor, every: int) -> None:
        self._every = every
        self._columns = [
            EXPECTED_COST,
            Row("Total cost", catalog.COST, number),
            Row("Pairs", catalog.PAIRS, number),
            *(row._replace(error=None) for row in quality_rows(monitor)),
        ]
        self._rows: list[list[str]] = []

    def add(self, snapshot: MonitorSnapshot, window: str) -> None:
        """The window covers exactly the period in which the snapshot's clock lies."""
        figures = Figures(snapshot)
        start = self._shown(snapshot.clock - snapshot.clock % self._every)
        pairs = figures.under(catalog.PAIRS)
        versions = sorted(place[0] for place in pairs if place[1] == window and pairs[place])
        for version in versions:
            cells = [column.cell(figures, version, window) for column in self._columns]
            self._rows.append([start, version, *cells])
        if not versions:
            cells = ["0" if c.metric == catalog.PAIRS else UNDEFINED for c in self._columns]
            self._rows.append([start, "", *cells])

    def render(self) -> str:
        titles = (column.title.removesuffix(", macro") for column in self._columns)
        rows = [[f"{format_duration(self._every)} from (UTC)", "Version", *titles], *self._rows]
        if {row[1] for row in self._rows} <= {"default", ""}:
            return "\n".join(grid([[start, *cells] for start, _, *cells in rows])) + "\n"
        return "\n".join(grid(rows, names=2)) + "\n"

    def _shown(self, start: int) -> str:
        day, _, time = format_instant(start).removesuffix("Z").partition("T")
        if self._every % DAY == 0:
            return day
        return f"{day} {time if self._every % MINUTE else time[:5]}"
