"""Adds changes to every table of the history, and reads any range of time back.

Each table is kept at several widths of bucket, called tiers. The tiers overlap: each holds all the
rows that are recent enough for it. So dropping old minutes loses nothing but detail, and a late
label or a retraction is simply added to every tier that still covers its date.

A row holds the sums for one bucket and one combination of keys. Tables of pairs have the key
`magnitude`, a coarse class of a pair's weight and amount. It keeps huge pairs apart, so that
retracting one leaves no rounding error in the sums of small ones. The watermark is the time up to
which the input has been read.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import groupby
from typing import NamedTuple

import numpy as np

from evald.config.monitor import Monitor
from evald.model.changes import Changes
from evald.model.tables import Ints, row_count, stack
from evald.state.keyspace import Keyspace
from evald.summaries.buffer import ChangeBuffer
from evald.summaries.history.series import Series, Tier
from evald.summaries.history.sums import Sums
from evald.summaries.history.tables import (
    FOR_DETECTORS,
    FOR_REPORTS,
    MIXED,
    QUICK,
    HistoryTable,
    for_gauges,
)
from evald.times import DAY, HOUR, MINUTE, NO_TIME

TIERS = (Tier(MINUTE, 2 * DAY), Tier(HOUR, 400 * DAY), Tier(DAY, None))
_MAX_UNPAGED_ROWS = 400_000  # These take about 50 MB.
_BEFORE_ALL_EVENTS = 2 * NO_TIME + DAY  # Even an undated event, at `NO_TIME`, is later than this.
_BEFORE_DATED_EVENTS = NO_TIME // 2  # Only undated events are earlier than this.


class ReportLayout(NamedTuple):
    """Says what a history keeps for reports. A daemon keeps all of it, for any later question.

    A replay knows its question in advance. So it keeps only the tables that it will read, in one
    tier whose buckets fit the question.
    """

    tables: tuple[HistoryTable, ...] = FOR_REPORTS
    tiers: tuple[Tier, ...] = TIERS
    # This may move each row's time earlier, so that only a few of a narrow tier's buckets are used.
    round_down: Callable[[Ints], Ints] = lambda times: times


EVERY_REPORT = ReportLayout()
NO_REPORTS = ReportLayout(tables=())


class History:
    def __init__(
        self,
        monitor: Monitor,
        keyspace: Keyspace,
        no_changes: Changes,
        layout: ReportLayout = EVERY_REPORT,
    ) -> None:
        """Resumes from the last checkpoint. `no_changes` is empty, and gives the column types."""
        # Buckets that are too old for their tier at this time are no longer read.
        self.watermark: int = keyspace.get("clock", NO_TIME)
        # State formats before 3 had no magnitudes, so a migration sets this date. Pairs up to it
        # are stored under the magnitude `MIXED`, and their retractions must go there too.
        self._mixed_until: int | None = keyspace.get("mixed_until")
        self._monitor = monitor
        self._keyspace = keyspace
        self._layout = layout
        # Windows are read for every snapshot, but the history only about once a minute. Letting
        # changes wait here until then saves a tenth of the work of a monitor with little traffic.
        self._buffer = ChangeBuffer()
        self._has_new_rows = False

        self._series: dict[HistoryTable, list[Series]] = {}  # Each list has the narrowest first.
        for table in (*FOR_DETECTORS, *for_gauges(monitor), *layout.tables):
            rows = table.rows(no_changes, monitor)
            empty = {name: rows[name] for name in (*table.keys, *table.sum_columns)}
            empty = {"bucket": rows[table.dated_by], **empty}
            self._series[table] = [
                Series(table, tier, empty, keyspace.under(table.name).under(str(tier.width)))
                for tier in _tiers_of(table, layout)
            ]

    def add(self, changes: Changes) -> None:
        """Takes in a batch, in which every name that was pooled must have the digest 0."""
        self._buffer.add(changes)
        if self._buffer.is_full:
            self._flush()
            # Moving rows to pages caps their buckets, which bounds the memory of a large request.
            if sum(series.recent_row_bound for series in self._all_series()) > _MAX_UNPAGED_ROWS:
                self._compact()

    def add_rows(self, table: HistoryTable, rows: Sums) -> None:
        """Adds rows to every tier of one table. Their `bucket` is a time, not a bucket's number."""
        if not row_count(rows):
            return
        self._has_new_rows = True
        # Each tier is given the rows as the narrower one merged them, which are fewer.
        width = 1
        for series in self._series[table]:
            rows = series.add(rows | {"bucket": rows["bucket"] // (series.tier.width // width)})
            width = series.tier.width

    def advance(self, watermark: int) -> None:
        """Drops the buckets that are too old. The minutes of a backlog must be read before this."""
        is_new_hour = watermark // HOUR > self.watermark // HOUR
        self.watermark = max(self.watermark, watermark)
        if is_new_hour or self._has_new_rows:
            self._compact()

    def widths(self, table: HistoryTable) -> list[int]:
        """Returns the widths at which a table is kept, narrowest first."""
        return [series.tier.width for series in self._series[table]]

    def first_bucket_start(self, table: HistoryTable) -> int | None:
        """Returns the start of the first dated bucket, at the finest width that still covers it."""
        coarse_start = self.next_bucket(table, self.widths(table)[-1], _BEFORE_DATED_EVENTS)
        if coarse_start is None:
            return None
        fine_start = self.next_bucket(table, self.finest_width(table, coarse_start), coarse_start)
        return coarse_start if fine_start is None else fine_start

    def finest_width(self, table: HistoryTable, instant: int) -> int:
        """Returns the width of the narrowest buckets that still reach back to this time."""
        tiers = (series.tier for series in self._series[table])
        return next(tier.width for tier in tiers if instant >= self._tier_start(tier))

    def buckets(self, table: HistoryTable, width: int, start: int, end: int) -> Sums:
        """Returns the rows of the buckets of one width that begin in [start, end).

        In the result, `bucket` is the time at which the row's bucket begins.
        """
        self._flush()
        series = self._series_at(table, width)
        rows = series.read(_divide_up(start, width), _divide_up(end, width))
        return rows | {"bucket": rows["bucket"] * width}

    def between(self, table: HistoryTable, start: int, end: int, widest: int = DAY) -> Sums:
        """Returns the rows of [start, end), in as few buckets as possible.

        For example, 22:30 on Monday to 01:00 on Wednesday takes 30 minutes, an hour, a day and an
        hour. Both `start` and `end` must be bucket boundaries at their `finest_width`.
        """
        widths = self.widths(table)
        *finer_widths, width = [width for width in widths if width <= widest] or widths[:1]
        inner_start = _divide_up(start, width) * width
        inner_end = end // width * width
        if not finer_widths or (inner_start, inner_end) == (start, end):
            return self.buckets(table, width, start, end)
        if inner_start >= inner_end:
            return self.between(table, start, end, finer_widths[-1])
        before = self.between(table, start, inner_start, finer_widths[-1])
        after = self.between(table, inner_end, end, finer_widths[-1])
        return stack([before, self.buckets(table, width, inner_start, inner_end), after])

    def around(
        self, table: HistoryTable, start: int, end: int, hours: int = 0, minutes: int = 0
    ) -> Sums:
        """Returns the rows of all the buckets that touch [start, end].

        `hours` and `minutes` are durations. At least that much of the end of the range comes in
        buckets no wider than an hour, and no wider than a minute.
        """
        start_width = self.finest_width(table, start)
        end_width = self.finest_width(table, end)
        outer_start = start // start_width * start_width
        outer_end = (end // end_width + 1) * end_width
        minutes_start = (outer_end - minutes) // HOUR * HOUR if minutes else outer_end
        minutes_start = max(outer_start, minutes_start)
        hours_start = (outer_end - hours) // DAY * DAY if hours else minutes_start
        hours_start = max(outer_start, hours_start)
        return stack(
            [
                self.between(table, outer_start, hours_start, DAY),
                self.between(table, hours_start, minutes_start, HOUR),
                self.between(table, minutes_start, outer_end, MINUTE),
            ]
        )

    def reading_in_order(self, table: HistoryTable) -> AbstractContextManager[None]:
        """Speeds up consecutive reads of a table's widest buckets. Nothing may then be saved."""
        return self._series[table][-1].reading_in_order()

    def next_bucket(self, table: HistoryTable, width: int, start: int) -> int | None:
        """Returns the start of the first bucket that has rows, from the one that holds `start`."""
        self._flush()
        number = self._series_at(table, width).next_bucket(start // width)
        return None if number is None else number * width

    def save(self) -> None:
        self._flush()
        self._compact()
        self._keyspace.put("clock", self.watermark)
        for series in self._all_series():
            series.save()

    def evict(self) -> None:
        """Frees memory. The detectors read their tables every minute, so those stay."""
        for table in self._series.keys() - FOR_DETECTORS:
            for series in self._series[table]:
                series.evict()

    def _all_series(self) -> Iterator[Series]:
        for tiers in self._series.values():
            yield from tiers

    def _series_at(self, table: HistoryTable, width: int) -> Series:
        return next(series for series in self._series[table] if series.tier.width == width)

    def _tier_start(self, tier: Tier) -> int:
        """Returns how far back a tier reaches: a midnight, which is a boundary in every tier."""
        if tier.retention is None:
            return _BEFORE_ALL_EVENTS
        return (self.watermark - tier.retention) // DAY * DAY

    def _flush(self) -> None:
        """Adds the buffered changes to every table."""
        changes = self._buffer.take_changes()
        if changes is None:
            return
        for make_rows, tables in groupby(self._series, key=lambda table: table.rows):
            rows = make_rows(changes, self._monitor)
            # Only the tables with magnitudes give a `date`.
            if "date" in rows and self._mixed_until is not None:
                is_mixed = rows["date"] <= self._mixed_until
                rows["magnitude"] = np.where(is_mixed, MIXED, rows["magnitude"])
            for table in tables:
                times = rows[table.dated_by]
                if table in self._layout.tables:
                    times = self._layout.round_down(times)
                columns = {name: rows[name] for name in (*table.keys, *table.sum_columns)}
                self.add_rows(table, {"bucket": times, **columns})

    def _compact(self) -> None:
        self._has_new_rows = False
        for series in self._all_series():
            series.compact(first_bucket=self._tier_start(series.tier) // series.tier.width)


def _tiers_of(table: HistoryTable, layout: ReportLayout) -> list[Tier]:
    if table.has_only_minutes:
        return [Tier(MINUTE, QUICK)]
    tiers = layout.tiers if table in FOR_REPORTS else TIERS
    return [tier for tier in tiers if table.has_minutes or tier != TIERS[0]]


def _divide_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
