"""Stores one table of the history at one width of bucket.

Buckets are stored in pages. A late label changes an old bucket, and rewriting a page for each such
label would be slow. So new rows first gather in one small stored value, the recent rows, and move
to their pages only once there are many. A read returns the sum of the two.

In this module, `bucket` is a bucket's number: its start divided by its width.

A row has keys, a `count` and sums. To merge rows is to add up those with equal keys. A retraction
is a row with a negative count, so a merge can leave canceled rows, which reads drop. To cap a
bucket is to combine its smallest rows, so that its size stays bounded.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evald.model.tables import row_count, select, stack
from evald.state.keyspace import Keyspace
from evald.summaries.history.bounds import capped, merged, without_cancelled
from evald.summaries.history.sums import Sums
from evald.summaries.history.tables import HistoryTable

_MAX_RECENT_ROWS = 1024
_MAX_UNMERGED_BATCHES = 8
_BUCKETS_PER_PAGE = 96
_BUCKETS_PER_PAGE_OF_SLICES = 6  # These buckets are far larger, and a page is written whole.


class Tier(NamedTuple):
    """Gives the width of a series's buckets, and how long they are kept, in microseconds."""

    width: int
    retention: int | None  # None keeps the buckets forever.
    max_steps: int = 128  # One sketch of scores for the AUC has at most this many rows.


class Series:
    def __init__(self, table: HistoryTable, tier: Tier, empty: Sums, keyspace: Keyspace) -> None:
        """Resumes from the last checkpoint. `empty` has the table's columns and no rows."""
        self.tier = tier
        self._table = table
        # Only the tables that are broken down by slice have a column for the slice's value.
        is_of_slices = "value" in empty
        self._page_buckets = _BUCKETS_PER_PAGE_OF_SLICES if is_of_slices else _BUCKETS_PER_PAGE
        self._empty = empty
        self._keyspace = keyspace
        self._page_numbers = set(keyspace.get("pages", []))
        self._unsaved: dict[str, Sums] = {}  # This is keyed by the name in the store.
        self._cached_read: Callable[[str], Sums] | None = None
        # The recent rows are these two together. The first is None while it is evicted.
        self._merged_recent: Sums | None = self._load("recent")
        self._unmerged: list[Sums] = []
        self.recent_row_bound = row_count(self._recent)  # Merging can only make them fewer.
        self._is_recent_saved = True

    def add(self, rows: Sums) -> Sums:
        """Adds rows, and returns them for the next tier. Many rows are merged first."""
        if row_count(rows) > _MAX_RECENT_ROWS:
            rows = self._merged(rows)
        self._unmerged.append({name: rows[name] for name in self._empty})
        self.recent_row_bound += row_count(rows)
        self._is_recent_saved = False
        if len(self._unmerged) > _MAX_UNMERGED_BATCHES:
            self._merged_recent = self._recent
        return rows

    def read(self, first: int, end: int) -> Sums:
        """Returns the rows of the buckets in [first, end), in order."""
        wanted = range(first // self._page_buckets, (end - 1) // self._page_buckets + 1)
        numbers = [number for number in sorted(self._page_numbers) if number in wanted]
        paged = stack([self._empty, *(self._part_of_page(page, first, end) for page in numbers)])
        recent = _in_buckets(self._recent, first, end)
        if row_count(paged) and row_count(recent) and paged["bucket"][-1] >= recent["bucket"][0]:
            # Only the paged rows that overlap the recent ones need to be merged with them.
            overlap_start = int(paged["bucket"].searchsorted(recent["bucket"][0]))
            recent = self._merged(stack([select(paged, slice(overlap_start, None)), recent]))
            paged = select(paged, slice(overlap_start))
        return stack([paged, without_cancelled(recent, self.tier.max_steps)])

    @contextmanager
    def reading_in_order(self) -> Iterator[None]:
        """Keeps the last page that was read, as the next read may want it. Nothing may be saved."""
        self._cached_read = lru_cache(maxsize=1)(self._stored)
        try:
            yield
        finally:
            self._cached_read = None

    def next_bucket(self, first: int) -> int | None:
        """Returns the earliest bucket from this one onward that has rows."""
        first_page = first // self._page_buckets
        numbers = sorted(number for number in self._page_numbers if number >= first_page)
        candidates: list[int] = []
        # The first page may have only earlier buckets. No page is empty, so two are enough.
        for rows in (self._recent, *map(self._page, numbers[:2])):
            index = rows["bucket"].searchsorted(first)
            candidates += rows["bucket"][index : index + 1].tolist()
        return min(candidates, default=None)

    def compact(self, first_bucket: int) -> None:
        """Drops the pages before this bucket, and moves the recent rows to pages if that is due."""
        first_page = first_bucket // self._page_buckets
        for expired in [number for number in self._page_numbers if number < first_page]:
            self._put_page(expired, self._empty)
        # The bound is checked first, because the exact count takes a merge.
        if self.recent_row_bound <= _MAX_RECENT_ROWS or row_count(self._recent) <= _MAX_RECENT_ROWS:
            return
        recent = _in_buckets(self._recent, first_bucket, np.iinfo(np.int64).max)
        for number in np.unique(recent["bucket"] // self._page_buckets).tolist():
            page_start = number * self._page_buckets
            self._add_to_page(
                number, _in_buckets(recent, page_start, page_start + self._page_buckets)
            )
        self._merged_recent = self._empty
        self.recent_row_bound = 0
        self._is_recent_saved = False

    def save(self) -> None:
        if not self._is_recent_saved:
            self._unsaved["recent"] = self._recent
            self._is_recent_saved = True
        for name, rows in self._unsaved.items():
            if row_count(rows):
                self._keyspace.put(name, {key: _narrowed(column) for key, column in rows.items()})
            else:
                self._keyspace.delete(name)
        if self._unsaved.keys() - {"recent"}:
            self._keyspace.put("pages", sorted(self._page_numbers))
        self._unsaved.clear()

    def evict(self) -> None:
        """Frees the recent rows, if the store has them."""
        if self._is_recent_saved:
            self._merged_recent = None

    @property
    def _recent(self) -> Sums:
        """Returns the recent rows, merged.

        A merge of a few rows costs as much as one of hundreds, so it waits until it is needed.
        """
        if self._merged_recent is None:
            self._merged_recent = self._load("recent")
        if self._unmerged:
            self._merged_recent = self._merged(stack([self._merged_recent, *self._unmerged]))
            self._unmerged = []
            self.recent_row_bound = row_count(self._merged_recent)
        return self._merged_recent

    def _merged(self, rows: Sums) -> Sums:
        return merged(self._table, rows, self.tier.max_steps)

    def _add_to_page(self, number: int, rows: Sums) -> None:
        """Merges rows into the range of a page that they overlap, and caps those buckets."""
        page = self._page(number) if number in self._page_numbers else self._empty
        start, end = page["bucket"].searchsorted([rows["bucket"][0], rows["bucket"][-1] + 1])
        if start < end:
            rows = self._merged(stack([select(page, slice(start, end)), rows]))
        rows = without_cancelled(rows, self.tier.max_steps)
        rows = capped(self._table, rows, self.tier.max_steps)
        before, after = select(page, slice(start)), select(page, slice(end, None))
        self._put_page(number, stack([before, rows, after]))

    def _page(self, number: int) -> Sums:
        """Returns a page, preferring a changed one that has not been saved yet."""
        return self._unsaved.get(str(number)) or self._load(str(number))

    def _part_of_page(self, number: int, first: int, end: int) -> Sums:
        """Returns a page's rows in [first, end). Only those are widened, which saves much time."""
        read = self._cached_read or self._stored
        page = self._unsaved.get(str(number)) or read(str(number))
        return self._widened(_in_buckets(page, first, end))

    def _put_page(self, number: int, rows: Sums) -> None:
        self._unsaved[str(number)] = rows
        if row_count(rows):
            self._page_numbers.add(number)
        else:
            self._page_numbers.discard(number)

    def _load(self, name: str) -> Sums:
        return self._widened(self._stored(name))

    def _stored(self, name: str) -> Sums:
        stored: Sums = self._keyspace.get(name, self._empty)
        return stored

    def _widened(self, stored: Sums) -> Sums:
        """Gives stored columns their types again."""
        # A page from before a column was added reads as zeros in that column.
        zeros = np.zeros(row_count(stored), np.int8)
        return {
            key: stored.get(key, zeros).astype(like.dtype, copy=False)
            for key, like in self._empty.items()
        }


def _in_buckets(rows: Sums, first: int, end: int) -> Sums:
    """Returns the rows of the buckets in [first, end). The rows must be in order of bucket."""
    start_row, end_row = rows["bucket"].searchsorted((first, end)).tolist()
    if end_row - start_row == row_count(rows):
        return rows
    return select(rows, slice(start_row, end_row))


def _narrowed(column: NDArray[np.generic]) -> NDArray[np.generic]:
    """Returns a column of whole numbers in the smallest signed type that holds it, to save space.

    Sums of weights are whole too, unless a monitor's events are weighted.
    """
    if column.dtype not in (np.int64, np.float64):
        return column
    largest = np.abs(column).max()
    if column.dtype == np.float64 and not (largest < 2**31 and (column == np.rint(column)).all()):
        return column
    return column.astype(np.min_scalar_type(-int(largest) - 1))
