"""Fitting a query's periods to the buckets that the history still has."""

from collections.abc import Iterator

import numpy as np

from evald.gauges.calendar import Calendar, PeriodError
from evald.gauges.period_query import PeriodQuery
from evald.join.changes import Ints
from evald.summaries.history.history import History
from evald.summaries.history.sums import Sums
from evald.summaries.history.tables import HistoryTable
from evald.times import NO_TIME

_BUCKETS_AT_ONCE = 192  # bounds the memory of a reading, and the time between its pauses


def stored_edges(history: History, tables: list[HistoryTable], query: PeriodQuery) -> Ints:
    """From the first event to the clock at most. The tables have the same widths."""
    firsts = [at for table in tables if (at := history.first_instant(table)) is not None]
    if not firsts:
        return np.zeros(0, np.int64)
    first = min(firsts) if query.start is None else max(min(firsts), query.start)
    last = history.clock if query.end is None else min(history.clock, query.end - 1)
    if first > last:
        return np.zeros(0, np.int64)
    calendar = (
        Calendar(query.every, query.zone)
        if query.every
        else Calendar.fitting(last - first, query.zone)
    )
    wanted = calendar.edges(first, last, query.most_periods)
    widths = np.array([history.finest_width(tables[0], edge) for edge in wanted.tolist()])
    edges: Ints = (wanted + widths // 2) // widths * widths
    if edges[0] == edges[-1]:  # all within one bucket
        edges[0], edges[-1] = wanted[0] // widths[0] * widths[0], _up(wanted[-1], widths[-1])
    if edges[-1] <= history.clock < wanted[-1]:  # or the newest events would be in no period
        edges[-1] = _up(wanted[-1], widths[-1])
    edges = np.unique(edges)
    too_early = max(int(edges.searchsorted(min(firsts), "right")) - 1, 0)
    return edges[too_early:]


def timeless_edges(history: History, table: HistoryTable) -> Ints:
    """Those of the bucket that holds the events with no time."""
    width = history.widths(table)[-1]
    start = NO_TIME // width * width
    return np.array([start, start + width])


def runs(history: History, table: HistoryTable, edges: Ints) -> Iterator[Ints]:
    """The edges of a few periods at a time, all of which one width of bucket can give."""
    begin = 0
    while begin < len(edges) - 1:
        run = edges[begin : begin + _BUCKETS_AT_ONCE + 1]
        finest, count = history.finest_width(table, int(run[0])), 2
        if run[0] % finest or run[1] % history.finest_width(table, int(run[1])):
            raise PeriodError("the oldest of these periods expired while they were read: ask again")
        for width in (width for width in history.widths(table) if width >= finest):
            fits = (run % width == 0) & (run - run[0] <= _BUCKETS_AT_ONCE * width)
            count = max(count, int(fits.cumprod().sum()))
        yield run[:count]
        begin += count - 1


def read_run(history: History, table: HistoryTable, edges: Ints) -> Sums:
    """The rows of a run, each with the number of its `period`."""
    start, end = int(edges[0]), int(edges[-1])
    if len(edges) == 2:
        rows = history.between(table, start, end, history.widths(table)[-1])
    else:
        width = max(width for width in history.widths(table) if not (edges % width).any())
        rows = history.buckets(table, width, start, end)
    return rows | {"period": edges.searchsorted(rows["bucket"], "right") - 1}


def _up(instant: int, width: int) -> int:
    return -(-instant // width) * width
