"""Holds everything that one monitor keeps about the join's changes.

    add -+-> ledger, completeness, write-ahead log
         +-> buffer -+-> tables of names, history, costliest errors
                     +-> delay queue -> windows

The counts never depend on how the stream was cut into batches, or on a restart. That allows small
batches to wait in the buffer, and large ones in the delay queue. A reader must therefore call
`flush` first.

A pair is a prediction with its true class. A report is a pair with a label that really arrived,
whereas `pairs` also has censored predictions and default labels. The watermark is the time up to
which the input has been read.

The join names versions and slice values by digests, which are hashes. Windows use small codes
instead, from a bounded `NameTable`. Names without a code share one code, the pool. A grid keeps one
summary for each version and window, and a scorecard is the main summary of pairs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from evald import limits
from evald.config.monitor import Monitor
from evald.config.windows import Window
from evald.model.changes import Changes, Forgotten, Names, PairRows, PredictionRows
from evald.model.tables import Ints
from evald.state.keyspace import Keyspace
from evald.summaries.activity import VersionActivity
from evald.summaries.buffer import ChangeBuffer, DelayQueue
from evald.summaries.cells import CellSums, keyed_by_score_step
from evald.summaries.completeness import WindowCompleteness
from evald.summaries.count_window import CountWindow
from evald.summaries.delays import DelayHistogram
from evald.summaries.history.history import EVERY_REPORT, History, ReportLayout
from evald.summaries.ledger import Ledger
from evald.summaries.names import POOL, UNNAMED, NameTable
from evald.summaries.scorecard import Scorecard
from evald.summaries.top_errors import CostliestErrors
from evald.summaries.volume import NewPredictions, PredictionCounts
from evald.summaries.window_cache import WindowCache
from evald.summaries.window_grid import WindowGrid
from evald.summaries.windows import SummaryT, sorted_by, window_start
from evald.summaries.write_ahead_log import WriteAheadLog
from evald.times import DAY, END_OF_TIME, MINUTE, NO_TIME

_Rows = TypeVar("_Rows", bound=PredictionRows)

_WORKING_BYTES = 128 * 2**20  # Adding one piece of a batch may take this much memory.
_WORKING_BYTES_PER_SCORE = 32  # While a row is added, each of its scores is copied a few times.
_WORKING_BYTES_PER_DIMENSION = 800  # A row, and each of its slices, becomes rows of the history.


class Summaries:
    def __init__(
        self,
        monitor: Monitor,
        keyspace: Keyspace,
        watermark: int,
        report_layout: ReportLayout = EVERY_REPORT,
        ids: Keyspace | None = None,
        memory_share: float = 1,
    ) -> None:
        """Resumes from the last checkpoint, which was taken at this watermark.

        `ids` is where the texts of ids are stored, or None if they are not shown. The labels of a
        multi-label monitor each have a `Summaries`, and so only a `memory_share` of a delay queue.
        """
        self.watermark = watermark
        self.monitor = monitor
        self._keyspace = keyspace
        self.ledger = Ledger(keyspace.under("ledger"))
        self.completeness = WindowCompleteness(monitor, watermark, keyspace.under("observed"))
        no_changes = Changes.empty(monitor, watermark)
        self.history = History(monitor, keyspace.under("history"), no_changes, report_layout)

        names = keyspace.under("names")
        self.versions = NameTable(names.under("versions"), limits.VERSIONS, MINUTE, monitor.wait)
        # A slice value keeps its code while idle for a day, or its sums would miss some events.
        self.slice_values = [
            NameTable(names.under(f"slice:{name}"), limits.SLICE_VALUES, DAY, monitor.wait)
            for name in monitor.slices
        ]
        self.activity = VersionActivity(self.versions, keyspace.under("ledger"))

        self.cache = WindowCache(keyspace)
        self._sketched_windows = self._choose_sketched_windows()
        self._grids: list[WindowGrid[Any]] = []
        time_windows = [window for window in monitor.windows if window.pairs is None]
        # Reports differ from pairs only where there is a default label.
        has_reports = monitor.default_label is not None
        report_windows = [window for window in time_windows if has_reports and window.by == "pair"]
        self.scorecards = self._open_grid(
            "scorecards", monitor.windows, self._empty_scorecard, keeps_scores=True
        )
        self.volumes = self._open_grid(
            "volumes", time_windows, lambda *_: PredictionCounts(monitor), keeps_scores=True
        )
        self.delays = self._open_grid("delays", time_windows, lambda *_: DelayHistogram())
        self.reports = self._open_grid(
            "reports",
            report_windows,
            lambda *_: CellSums(lambda rows: rows.version, lambda codes: codes),
        )
        self.slices = self._open_slice_grids("slices", monitor.windows)
        self.slice_volumes = self._open_slice_grids("slice_volumes", time_windows)
        self.slice_ranks = self._open_slice_grids("slice_ranks", monitor.windows)

        self.errors = CostliestErrors(
            monitor, keyspace.under("errors"), ids and ids.under("errors"), self._count_window_pairs
        )

        self._log = WriteAheadLog(monitor.slices, keyspace.under("changes"))
        self._buffer = ChangeBuffer()
        self._delayed = DelayQueue(memory_share)
        for changes in self._log.recover():
            self._buffer.add(changes)

    def add(self, changes: Changes) -> None:
        """Counts a batch in the ledger, and buffers it for everything else."""
        self.drain_full_buffer()
        traced = changes.traced
        # No sum needs the fields that are dropped here.
        changes = replace(changes, traced=None, inputs=None, sequences={}, ingest=())
        self.ledger.record(changes)
        self.completeness.record(changes)
        self._log.add(changes)
        self._buffer.add(changes, traced)

    def drain_full_buffer(self) -> None:
        """Adds up the buffered changes, if there are enough of them to be worth the fixed cost."""
        if self._buffer.is_full:
            self._add_up(may_delay=True)

    def advance(self, watermark: int) -> None:
        """Moves the windows' end forward. It never moves back, so this may precede the changes."""
        self.watermark = max(self.watermark, watermark)
        self.errors.advance(watermark)

    def flush(self) -> None:
        """Adds up all the changes so far, and drops whatever has left its window."""
        self._add_up(may_delay=False)

    def forget(self, forgotten: Forgotten) -> bool:
        """Erases the rows of these ids, and returns whether any was among the costliest errors.

        A count window keeps its pairs, which have no text, because its metrics are made of them.
        """
        self.flush()
        self._log.require_full_save()
        self.ledger.drop_payloads()
        return self.errors.forget(forgotten)

    def versions_by_priority(self) -> tuple[list[int], list[int]]:
        """Returns the main versions and the others, in the order in which they are given detail."""
        since = self.watermark - max(DAY, self.monitor.wait or 0)
        return self.versions.by_priority(since, self.monitor.champion)

    def save(self) -> None:
        """Stages a checkpoint: mostly one entry of the write-ahead log, and at times everything."""
        self.ledger.save()
        self.completeness.save()
        if self.cache.needs_full_save or not self._log.try_save():
            self._save_in_full()
        # The write-ahead log holds no ids or origins, so every checkpoint stores the errors.
        self._flush_errors()
        self.errors.save()

    def evict(self) -> None:
        """Frees the memory of whatever can be read back or computed again. No result changes."""
        self.cache.evict_for_idle_monitor()
        self.history.evict()

    def _add_up(self, may_delay: bool) -> None:
        """Empties the buffer. With `may_delay`, the windows may get the latest changes later."""
        if (changes := self._buffer.take_changes()) is not None:
            self.advance(changes.watermark)
            self._admit_names(changes)
            self._update_sketched_windows()
            for piece in _in_pieces(changes):
                self.history.add(self._translate_names(piece, NameTable.unless_pooled))
            self.activity.record(changes)
            self._delayed.add(changes)
        for changes in self._delayed.take(
            self._shortest_window_start if may_delay else END_OF_TIME
        ):
            for piece in _in_pieces(changes):
                self._add_to_windows(self._translate_names(piece, NameTable.codes))
        for grid in self._grids:
            grid.advance(self.watermark)
        self._flush_errors()
        if not self._delayed:
            self.errors.prune_count_windows()

    @property
    def _shortest_window_start(self) -> int:
        """The latest start of any sliding window, or `END_OF_TIME` if no window slides."""
        start = max(window_start(window, self.watermark) for window in self.monitor.windows)
        return END_OF_TIME if start == NO_TIME else start

    def _save_in_full(self) -> None:
        self.flush()
        bytes_before = self._keyspace.staged.bytes_put
        self.history.save()
        self.activity.save()
        for table in (self.versions, *self.slice_values):
            table.save()
        for grid in self._grids:
            grid.save()
        self._log.clear(full_save_bytes=self._keyspace.staged.bytes_put - bytes_before)

    def _flush_errors(self) -> None:
        if traced := self._buffer.take_traced():
            self.errors.add(traced)
        self.errors.drop_expired()

    def _count_window_pairs(self, window: Window, with_spares: bool) -> Iterator[PairRows]:
        """Yields the pairs of a count window, one version after another.

        Spares are older pairs that the window keeps, to fill the places of retracted ones.
        """
        for version in self.scorecards.occupied():
            if isinstance(count_window := self.scorecards.at(version, window), CountWindow):
                yield from count_window.pairs(with_spares)

    def _open_grid(
        self,
        name: str,
        windows: Sequence[Window],
        new_summary: Callable[[int, str], SummaryT],
        keeps_scores: bool = False,
    ) -> WindowGrid[SummaryT]:
        keyspace = self._keyspace.under(name)
        grid = WindowGrid(
            windows, self.versions, self.watermark, new_summary, keyspace, self.cache, keeps_scores
        )
        self._grids.append(grid)
        return grid

    def _open_slice_grids(self, kind: str, windows: list[Window]) -> list[WindowGrid[CellSums]]:
        """Opens one grid for each slice dimension, and deletes those that left the config."""

        def open_grid(key: str, values: NameTable) -> WindowGrid[CellSums]:
            return self._open_grid(
                f"{kind}/{key}",
                windows,
                lambda *_: CellSums(lambda rows: rows.slices[:, 0], values.current),
            )

        keyspace = self._keyspace.under(kind)
        keys = slice_grid_keys(self.monitor, kind)
        for dropped in set(keyspace.get("dimensions", [])) - set(keys):
            keyspace.under(dropped).clear()
        keyspace.put("dimensions", keys)
        return list(map(open_grid, keys, self.slice_values))

    def _empty_scorecard(self, version: int, shape: str) -> Scorecard:
        """Returns a blank scorecard, which has score sketches only if its window was chosen."""
        scorecard = Scorecard(self.monitor, self.versions)
        # A version that has just been displaced is about to be merged into the pool.
        code = version if version in self.versions.names else POOL
        if (code, shape) not in self._sketched_windows:
            scorecard.evaluation.drop_sketches()
        return scorecard

    def _choose_sketched_windows(self) -> set[tuple[int, str]]:
        """Returns the versions and window shapes that keep score sketches, within the limit.

        With many classes, the sketches take most of a window's memory and time. Two classes need
        only one sketch, which also serves other metrics, so they always keep it.
        """
        monitor = self.monitor
        priorities = self.versions_by_priority()
        shapes = list(dict.fromkeys(window.shape for window in monitor.windows_by_priority))
        candidates = [
            (version, shape) for versions in priorities for shape in shapes for version in versions
        ]
        if monitor.positive_index is not None:
            return set(candidates)
        max_sketches = monitor.metrics.max_series // limits.SERIES_PER_SKETCH
        chosen = set(candidates[: max_sketches // len(monitor.classes)])
        if monitor.alerts.min_auc is not None:  # The floor is checked for every version.
            chosen.update((version, shapes[0]) for versions in priorities for version in versions)
        return chosen

    def _update_sketched_windows(self) -> None:
        """Rebuilds the scorecards that gain or lose sketches as the versions' priorities change."""
        before = self._sketched_windows
        self._sketched_windows = self._choose_sketched_windows()
        for version, shape in before ^ self._sketched_windows:
            self.scorecards.rebuild(version, shape)

    def _admit_names(self, changes: Changes) -> None:
        predictions = changes.predictions
        self.versions.admit(predictions.version, predictions.arrival, changes.names)
        for values, digests in zip(self.slice_values, predictions.slices.T, strict=True):
            values.admit(digests, predictions.arrival, changes.names)

    def _translate_names(
        self, changes: Changes, translate: Callable[[NameTable, Names, Ints], Names]
    ) -> Changes:
        """Passes every digest of a version or slice value through a method of its `NameTable`."""

        def translated(rows: _Rows) -> _Rows:
            version = translate(self.versions, rows.version, rows.arrival)
            slices = np.empty(rows.slices.shape, version.dtype)
            for column, values in enumerate(self.slice_values):
                slices[:, column] = translate(values, rows.slices[:, column], rows.arrival)
            served_by = np.zeros_like(version)
            if (by_other := rows.served_by != 0).any():
                others = translate(self.versions, rows.served_by[by_other], rows.arrival[by_other])
                # In this column 0 means "this version", so the pool needs another number.
                served_by[by_other] = np.where(others == POOL, UNNAMED, others)
            return replace(rows, version=version, slices=slices, served_by=served_by)

        reports = translated(changes.reports)
        pairs = reports if changes.pairs is changes.reports else translated(changes.pairs)
        predictions = translated(changes.predictions)
        return replace(changes, predictions=predictions, reports=reports, pairs=pairs)

    def _add_to_windows(self, changes: Changes) -> None:
        """Gives each grid its rows. The changes must name versions and slice values by code."""
        watermark = self.watermark
        reports = changes.reports
        # Sorting by version here saves each grid from doing so.
        _, pairs = sorted_by(changes.pairs.version, changes.pairs)
        predictions: PairRows = NewPredictions.unlabeled(changes.predictions)
        _, predictions = sorted_by(predictions.version, predictions)

        # Without the slices, stored pairs do not depend on which dimensions the config lists.
        self.scorecards.apply(replace(pairs, slices=pairs.slices[:, :0]), watermark)
        self._add_to_slice_grids(self.slices, pairs)
        if self.slice_ranks:
            self._add_to_slice_grids(self.slice_ranks, keyed_by_score_step(pairs, self.monitor))

        self._add_to_slice_grids(self.slice_volumes, predictions)
        self.volumes.apply(predictions, watermark)
        # A label is counted in the bucket of its prediction.
        labeled = pairs if reports is changes.pairs else reports
        self.volumes.apply(replace(labeled, date=labeled.arrival), watermark)

        # Delays and reports are not kept by version, so all their rows go under the pool's code. A
        # default label has no delay, and only served predictions cost anything.
        of_all_versions = replace(reports, version=np.full(len(reports), POOL))
        self.delays.apply(of_all_versions.where(reports.arrival != NO_TIME), watermark)
        if self.reports.windows:
            self.reports.apply(of_all_versions.where(reports.is_served), watermark)

    def _add_to_slice_grids(self, grids: list[WindowGrid[CellSums]], rows: PairRows) -> None:
        for column, grid in enumerate(grids):
            grid.apply(replace(rows, slices=rows.slices[:, [column]]), self.watermark)


def slice_grid_keys(monitor: Monitor, kind: str) -> list[str]:
    """Returns the key in the store of each dimension's grid, or no keys if this kind is off.

    A key is in hexadecimal, because the name of a dimension may hold any character.
    """
    is_on = {
        "slices": True,
        "slice_volumes": monitor.metrics.slice_predictions,
        "slice_ranks": monitor.metrics.slice_ranking and monitor.positive_index is not None,
    }
    return [dimension.encode().hex() for dimension in monitor.slices] if is_on[kind] else []


def _in_pieces(changes: Changes) -> Iterator[Changes]:
    """Cuts up a batch that is too large to add at once, such as one request of 250,000 rows.

    The predictions go before the labels, because a label is counted in its prediction's bucket.
    """
    predictions, reports, pairs = changes.predictions, changes.reports, changes.pairs
    row_bytes = _WORKING_BYTES_PER_SCORE * predictions.scores.shape[1]
    row_bytes += _WORKING_BYTES_PER_DIMENSION * (1 + predictions.slices.shape[1])
    piece_rows = _WORKING_BYTES // row_bytes
    label_count = max(len(reports), len(pairs))
    if max(len(predictions), label_count) <= piece_rows:
        yield changes
        return

    no_pairs = pairs[:0]
    yield replace(changes, predictions=predictions[:0], reports=no_pairs, pairs=no_pairs)
    empty_tables: dict[str, Any] = {name: rows[:0] for name, rows in changes.tables().items()}
    empty = replace(changes, **empty_tables)
    for start in range(0, len(predictions), piece_rows):
        yield replace(empty, predictions=predictions[start : start + piece_rows])
    for start in range(0, label_count, piece_rows):
        some_reports = reports[start : start + piece_rows]
        some_pairs = some_reports if pairs is reports else pairs[start : start + piece_rows]
        yield replace(empty, reports=some_reports, pairs=some_pairs)
