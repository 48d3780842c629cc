"""Evaluates a multi-label monitor, as one binary monitor for each of its labels.

                            +-> the items: fates, counts, the feed's health, the input sample
    changes of label sets --+-> hate:      windows, history, incidents, costliest errors
                            +-> spam:      the same

The join has matched whole items, so an item counts once among the events. Here each item becomes a
binary pair for every label that it both predicted and had judged. A label's metrics are therefore
those that a monitor of its own would have. So are its detectors, except that they correct for the
number of labels. A retraction splits in the same way as its pair did, so it finds everything that
the pair added.

The items themselves are classed by whether they have any label. Those two classes serve to count
them and to check the feed, and are never priced. gauges/multilabel.py and report/multilabel.py
derive the cost of an item from the labels.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from evald.aggregator import Aggregator, ErrorReader, Part
from evald.config.monitor import Monitor
from evald.detectors.incidents import Incident
from evald.gauges.multilabel import MultiLabelGauges, monitor_of_items, monitor_of_label
from evald.model.changes import Changes, Counts, Forgotten, PairRows, PredictionRows, TracedPairRows
from evald.model.events import NO_LABEL
from evald.model.label_sets import CELLS_PER_LABEL, class_of, item_class_of
from evald.model.snapshot import MonitorSnapshot
from evald.state.keyspace import Keyspace
from evald.summaries.history.history import EVERY_REPORT, ReportLayout
from evald.summaries.ledger import WITHOUT_AMOUNT
from evald.summaries.pair_records import PairList, costs
from evald.summaries.top_errors import SHOWN

_Rows = TypeVar("_Rows", bound=PredictionRows)
_OnPairs = Callable[[TracedPairRows], None]


def open_aggregator(
    name: str,
    monitor: Monitor,
    keyspace: Keyspace,
    report_layout: ReportLayout = EVERY_REPORT,
    on_pairs: _OnPairs | None = None,
) -> Aggregator:
    """Returns the kind of aggregator that the monitor needs."""
    kind = MultiLabelAggregator if monitor.labels else Aggregator
    return kind(name, monitor, keyspace, report_layout, on_pairs)


class MultiLabelAggregator(Aggregator):
    """Is the aggregator of the items, and holds another for each label in `labels`."""

    def __init__(
        self,
        name: str,
        monitor: Monitor,
        keyspace: Keyspace,
        report_layout: ReportLayout = EVERY_REPORT,
        on_pairs: _OnPairs | None = None,
    ) -> None:
        super().__init__(name, monitor_of_items(monitor), keyspace, report_layout, part=Part(0))
        self.monitor = monitor
        self.labels = {
            label: Aggregator(
                name, monitor_of_label(monitor, label), keyspace, report_layout, part=Part(n, label)
            )
            for n, label in enumerate(monitor.labels, start=1)
        }
        self._on_label_pairs = on_pairs
        self._gauges = MultiLabelGauges(monitor, self.summaries)

    def apply(self, changes: Changes) -> None:
        for index, aggregator in enumerate(self.labels.values()):
            aggregator.apply(_changes_of_label(changes, index))
        if changes.traced and self._on_label_pairs:
            self._on_label_pairs(label_pairs(changes.traced, self.monitor))
        super().apply(_changes_of_items(changes))

    def forget(self, forgotten: Forgotten) -> bool:
        found = [aggregator.forget(forgotten) for aggregator in self.labels.values()]
        return super().forget(forgotten) or any(found)

    def record_gap(self, lost_records: int, watermark: int) -> None:
        super().record_gap(lost_records, watermark)
        for aggregator in self.labels.values():
            aggregator.record_gap(lost_records, watermark)

    def advance_windows(self, time: int) -> None:
        super().advance_windows(time)
        for aggregator in self.labels.values():
            aggregator.advance_windows(time)

    def drain_full_buffer(self) -> None:
        super().drain_full_buffer()
        for aggregator in self.labels.values():
            aggregator.drain_full_buffer()

    def flush(self) -> None:
        super().flush()
        for aggregator in self.labels.values():
            aggregator.flush()

    def refresh(self) -> None:
        super().refresh()
        for aggregator in self.labels.values():
            aggregator.refresh()

    def save(self) -> None:
        super().save()
        for aggregator in self.labels.values():
            aggregator.save()

    def evict(self) -> None:
        super().evict()
        for aggregator in self.labels.values():
            aggregator.evict()

    def snapshot(self, pause: Callable[[], None] = lambda: None) -> MonitorSnapshot:
        items = super().snapshot(pause)
        labels = {label: aggregator.snapshot(pause) for label, aggregator in self.labels.items()}
        samples = self._gauges.samples(
            items.samples, {label: snapshot.samples for label, snapshot in labels.items()}
        )
        recent = [incident for part in (items, *labels.values()) for incident in part.incidents]
        still_open = [incident for incident in recent if incident.end is None]
        closed = [incident for incident in recent if incident.end is not None]
        closed.sort(key=lambda each: (each.end, each.number))
        return replace(items, samples=samples, incidents=[*still_open, *closed[-1:]])

    def incidents(self) -> list[Incident]:
        """Returns the incidents of every label, and the changes of inputs, oldest first."""
        incidents = super().incidents()
        for aggregator in self.labels.values():
            incidents += map(self._with_input_changes, aggregator.incidents())
        return sorted(incidents, key=lambda incident: incident.detected)

    def costliest_errors(self, read: ErrorReader, label: str | None = None) -> PairList:
        """Returns the costliest errors of one label, or of all, with classes as `label_pairs`."""
        parts, ids = [], list[str | None]()
        for index, (name, aggregator) in enumerate(self.labels.items()):
            if label in (name, None):
                errors = aggregator.costliest_errors(read)
                records = errors.records.copy()
                records["actual"] += 2 * index
                records["decision"] += 2 * index
                parts.append(records)
                ids += errors.ids or []
        records = np.concatenate(parts)
        # Ties go by the id's digest, so that where all errors cost the same, no label comes first.
        keys = records["identity"].byteswap(), -records["amount"], -costs(records, self.monitor)
        shown = np.lexsort(keys)[:SHOWN]
        shown_ids = [ids[row] for row in shown] if self.monitor.show_ids else None
        return PairList(self.monitor, records[shown], shown_ids, self.pair_texts())

    def _with_input_changes(self, incident: Incident) -> Incident:
        """Links a label's incident to the changes of inputs that began with it.

        The sample does not say which label of an item was wrong, so it gives no other cause.
        """
        explained = self._input_tracker.explained(incident) if self._input_tracker else incident
        return explained if explained.inputs.input_changes else incident


def label_pairs(pairs: TracedPairRows, monitor: Monitor) -> TracedPairRows:
    """Splits items' pairs into one for each label, with classes as in `Monitor.all_decisions`.

    The items keep their order, so a retraction still precedes the pair that replaces it.
    """
    labels = np.arange(len(monitor.labels))
    actual = class_of(pairs.actual[:, np.newaxis], labels)
    decision = class_of(pairs.decision[:, np.newaxis], labels)
    items, labels = is_pair = np.nonzero((actual != NO_LABEL) & (decision != NO_LABEL))
    return replace(
        pairs[items],
        actual=2 * labels + actual[is_pair],
        decision=2 * labels + decision[is_pair],
        scores=pairs.scores[is_pair][:, np.newaxis],
    )


def _changes_of_label(changes: Changes, index: int) -> Changes:
    """Returns the changes that a binary monitor of one label would have had.

    The orphans and conflicts stay, since they spoil this label as they do every other.
    """
    first_cell = CELLS_PER_LABEL * index
    counts = Counts()
    # In a cluster, the counts that the joins made come among the batch's `ingest`.
    sources = [changes.counts, *(each.counts for each in changes.ingest)]
    for cell in range(CELLS_PER_LABEL):
        key = WITHOUT_AMOUNT, str(first_cell + cell)
        if count := sum(source[key] for source in sources):
            counts[WITHOUT_AMOUNT, str(cell)] = count
    # No decision hides the truth and there is no default label, so all pairs are reports.
    pairs = _rows_of_label(changes.pairs, index)
    return replace(
        changes,
        counts=counts,
        predictions=_rows_of_label(changes.predictions, index),
        reports=pairs,
        pairs=pairs,
        traced=changes.traced and _rows_of_label(changes.traced, index),
        ingest=[
            each._replace(counts=_reads(each.counts), rejections=()) for each in changes.ingest
        ],
        inputs=None,
    )


def _reads(counts: Counts) -> Counts:
    """Returns the counts of the events that were read, by whose growth caches are renewed."""
    return Counts({key: count for key, count in counts.items() if key[0] == "read"})


def _rows_of_label(rows: _Rows, index: int) -> _Rows:
    """Returns the rows that predicted a label and, if they are pairs, that had it judged."""
    scores = rows.scores[:, index : index + 1].copy()
    if not len(rows):
        return replace(rows, scores=scores)
    decision = class_of(rows.decision, index)
    served_decision = class_of(rows.served_decision, index)
    # If the served version lacks an optional label, nobody acted on this prediction of it.
    is_unserved = served_decision == NO_LABEL
    rows = replace(
        rows,
        decision=decision,
        scores=scores,
        served_decision=served_decision,
        shadow=rows.shadow | is_unserved,
        served_by=rows.served_by * ~is_unserved,
    )
    is_kept = decision != NO_LABEL
    if isinstance(rows, PairRows):
        rows = replace(rows, actual=class_of(rows.actual, index))
        is_kept &= rows.actual != NO_LABEL
    return rows.where(is_kept)


def _changes_of_items(changes: Changes) -> Changes:
    pairs = _rows_of_items(changes.pairs)
    pairs = replace(pairs, actual=item_class_of(pairs.actual))
    predictions = _rows_of_items(changes.predictions)
    return replace(changes, predictions=predictions, reports=pairs, pairs=pairs, traced=None)


def _rows_of_items(rows: _Rows) -> _Rows:
    return replace(
        rows,
        decision=item_class_of(rows.decision),
        served_decision=item_class_of(rows.served_decision),
        scores=np.full((len(rows), 1), np.nan),
    )
