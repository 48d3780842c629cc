"""Converts evald's messages to the form in which nodes exchange them, and back.

    events     go from a router to a join, or from any node to the log of posted events
    changes    go from a join to the summarizer, with the counts of the input behind them
    snapshots  go from the task that aggregates to every node, inside that task's state

Events and changes travel as shuffle batches. Every string and every order of fields here is part of
the stored format: a node must be able to read what any released version has left in the logs.

A *shuffle batch* has tables of rows, the *texts* of the digests in those rows, and *notes*, which
are plain data without a time, such as counts. A *pair* is a prediction with its label. A *traced*
pair also says which record its prediction came from.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from evald.cluster.runtime.heartbeats import decode_samples, encode_samples
from evald.cluster.runtime.shuffle import SEQUENCE, TIME, ShuffleBatch, in_shuffle_order
from evald.config.monitor import Monitor
from evald.errors import EvaldError
from evald.join.steps import DEADLINE_SEQUENCE_OFFSET
from evald.model import codec
from evald.model.changes import Changes, Forgotten, IngestCounts, PairRows, TracedPairRows
from evald.model.events import Events, Rejection
from evald.model.inputs import InputTable
from evald.model.label_sets import widened_scores
from evald.model.snapshot import MonitorSnapshot, RecentIncident
from evald.model.tables import Columns, Rows
from evald.state.monitor import extends_labels, state_schema_digest
from evald.state.store import FORMAT

# A traced pair has these columns besides a pair's. They say where its prediction was read.
_SOURCE_COLUMNS = ("origin", "position")


class InputGap(NamedTuple):
    """Records that were deleted before they could be read. It is sent as a pair, in this order."""

    records: int
    watermark: int


class ForeignBatchError(EvaldError):
    """A batch was written by a node whose config gives its values another meaning."""


# Shuffle batches as bytes


def pack_batch(batch: ShuffleBatch, monitor: Monitor) -> bytes:
    """Packs a batch, after a header that says which config its values were written under."""
    # The stored names differ from the code's: "clock" is the watermark, and "watermark" is the
    # expiry watermark.
    fields = {
        "clock": batch.watermark,
        "watermark": batch.expiry_watermark,
        "tables": batch.tables,
        "texts": batch.texts,
        "notes": batch.notes,
    }
    if monitor.labels:
        fields["labels"] = list(monitor.labels)
    return codec.pack([FORMAT, state_schema_digest(monitor), monitor.slices, fields])


def unpack_batch(packed: bytes, monitor: Monitor) -> ShuffleBatch:
    """Unpacks a batch, or raises if this node cannot interpret it."""
    format_version, schema_digest, writer_slices, fields = codec.unpack(packed)
    if format_version > FORMAT:
        raise EvaldError("a newer evald has written to this monitor's topics. Upgrade this node.")
    if schema_digest != state_schema_digest(monitor):
        raise ForeignBatchError(
            "a node with other classes or decisions has written to this monitor's topics. Give "
            "every node the config that the monitor began with, or run `evald reset` to start "
            "with an empty state."
        )
    if not extends_labels(monitor, fields.get("labels", [])):
        raise ForeignBatchError(
            "a node with other or more `labels` has written to this monitor's topics. Give this "
            "node the same config."
        )
    # While an edit is rolled out, the writer may have had other `slices`, or fewer `labels`.
    for table in fields["tables"].values():
        if "scores" in table and monitor.labels:
            table["scores"] = widened_scores(table["scores"], len(monitor.labels))
        if "slices" in table:
            table["slices"] = codec.remap_slices(table["slices"], writer_slices, monitor.slices)
    return ShuffleBatch(
        watermark=fields["clock"],
        expiry_watermark=fields["watermark"],
        tables=fields["tables"],
        texts=fields["texts"],
        notes=fields["notes"],
    )


def unpack_for_merge(packed: bytes, monitor: Monitor) -> ShuffleBatch:
    """Unpacks a batch, and makes the sequence numbers of all its tables comparable.

    The join raises the numbers of labeled pairs above those of censored ones. No summary depends on
    that order, and a merge could not release part of an instant by it. So each pair gets the number
    of the event that completed it, as the rows of the other tables have.
    """
    batch = unpack_batch(packed, monitor)
    pairs = batch.tables.get("pairs")
    # With a default label, no pair is censored (left without a label when its wait ends).
    if pairs is None or monitor.default_label is not None:
        return batch
    pairs = in_shuffle_order({**pairs, SEQUENCE: pairs[SEQUENCE] % DEADLINE_SEQUENCE_OFFSET})
    return replace(batch, tables={**batch.tables, "pairs": pairs})


# Events


def encode_events(
    events: Events, gaps: Sequence[InputGap], watermark: int, expiry_watermark: int
) -> ShuffleBatch:
    """Returns a batch with a table for each stream, and a note of the records that gave no row."""
    streams = {"predictions": events.predictions, "outcomes": events.outcomes}
    tables = {
        stream: in_shuffle_order(codec.encode_event_rows(rows))
        for stream, rows in streams.items()
        if len(rows)
    }
    texts: dict[str, Any] = {"names": events.names, "origins": events.origins}
    if events.ids:
        digests = [digest for table in tables.values() for digest in table["id"].tolist()]
        texts["ids"] = {digest: events.ids[digest] for digest in digests if digest in events.ids}
    texts |= _encode_inputs(events.own_inputs())
    note = [_encode_rejections(events.rejections), events.skipped, events.mistimed, list(gaps)]
    notes = [note] if any(note) else []
    return ShuffleBatch(watermark, expiry_watermark, tables, texts if tables else {}, notes)


def decode_events(batch: ShuffleBatch, monitor: Monitor) -> tuple[Events, list[InputGap]]:
    """Returns the events and gaps of a batch, which may be a combination of several."""
    rejections: list[Rejection] = []
    gaps: list[InputGap] = []
    skipped = Counter[str]()
    mistimed = 0
    for noted_rejections, noted_skipped, noted_mistimed, noted_gaps in batch.notes:
        rejections += _decode_rejections(noted_rejections)
        skipped.update(noted_skipped)
        mistimed += noted_mistimed
        gaps += [InputGap(*gap) for gap in noted_gaps]
    empty = Events.empty(monitor)
    events = Events(
        predictions=_decode_event_rows(batch.tables.get("predictions"), empty.predictions),
        outcomes=_decode_event_rows(batch.tables.get("outcomes"), empty.outcomes),
        rejections=rejections,
        skipped=dict(skipped),
        mistimed=mistimed,
        names=batch.texts.get("names", {}),
        origins=batch.texts.get("origins", {}),
        ids=batch.texts.get("ids", {}),
        inputs=_decode_inputs(batch),
    )
    return events, gaps


def _encode_inputs(inputs: InputTable | None) -> dict[str, Any]:
    """Returns sampled inputs as an entry of a batch's texts, under a digest that no other has.

    If a merge releases the batch in parts, each part has the whole table. That does no harm,
    because the join takes only its predictions' rows, and the sample ignores a repeated row.
    """
    if not inputs:
        return {}
    packed = codec.pack(inputs.encode())
    return {"inputs": {xxh3_128_digest(packed): packed}}


def _decode_inputs(batch: ShuffleBatch) -> InputTable | None:
    tables: Iterable[Any] = batch.texts.get("inputs", {}).values()
    return InputTable.stack([InputTable.decode(codec.unpack(packed)) for packed in tables])


def _decode_event_rows(table: Columns | None, no_rows: Rows) -> Rows:
    return no_rows if table is None else codec.decode_event_rows(table, no_rows.dtype)


# Changes


def encode_ingest_counts(
    ingest: IngestCounts, gaps: Sequence[InputGap], watermark: int, expiry_watermark: int
) -> ShuffleBatch:
    """Returns a batch without rows, which carries counts of the input as a note."""
    counts = [[*key, count] for key, count in ingest.counts.items() if count]
    note = [counts, ingest.last_arrival, _encode_rejections(ingest.rejections), list(gaps)]
    return ShuffleBatch(watermark, expiry_watermark, notes=[note] if any(note) else [])


def decode_ingest_counts(batch: ShuffleBatch) -> list[tuple[IngestCounts, list[InputGap]]]:
    """Returns the counts of the input, and the gaps in it, from each of the batch's notes."""
    decoded = []
    for counts, last_arrival, rejections, gaps in batch.notes:
        count_by_key = Counter({tuple(key): count for *key, count in counts})
        ingest = IngestCounts(count_by_key, last_arrival, _decode_rejections(rejections))
        decoded.append((ingest, [InputGap(*gap) for gap in gaps]))
    return decoded


def encode_changes(changes: Changes, origins: Mapping[int, str], monitor: Monitor) -> ShuffleBatch:
    """Encodes the output of a join. `origins` has the text of every origin that the join knows."""
    to_send = {**changes.tables(), "traced": changes.traced, "forgotten": changes.forgotten}
    if _are_all_pairs_traced(monitor):
        del to_send["reports"], to_send["pairs"]
    tables = {name: codec.encode_table(table) for name, table in to_send.items() if table}
    for name in tables.keys() & changes.sequences.keys():
        tables[name][SEQUENCE] = changes.sequences[name]

    texts: dict[str, dict[Any, str]] = {"names": dict(changes.names)} if changes.predictions else {}
    texts |= _encode_inputs(changes.inputs)
    if traced := changes.traced:
        used_origins = np.unique(traced.origin).tolist()
        texts["origins"] = {digest: origins[digest] for digest in used_origins if digest in origins}
        # A column of Python strings cannot be packed, so the ids travel among the texts.
        id_column = tables["traced"].pop("id")
        if id_column.size:
            ids = zip(traced.identity.tolist(), traced.ids(), strict=True)
            texts["ids"] = {identity: text for identity, text in ids if text is not None}

    counts_only = encode_ingest_counts(
        IngestCounts(changes.counts), [], changes.watermark, changes.expiry_watermark
    )
    return replace(counts_only, tables=tables, texts=texts)


def decode_changes(batch: ShuffleBatch, no_changes: Changes, monitor: Monitor) -> Changes:
    """Decodes the merged output of the joins. All of its counts end up in `Changes.ingest`.

    `no_changes` supplies an empty table in place of each one that the batch lacks.
    """
    stored = {name: _without(table, (SEQUENCE,)) for name, table in batch.tables.items()}
    traced = stored.pop("traced", None)
    tables = codec.decode_tables(stored)
    if "forgotten" in stored:
        tables["forgotten"] = codec.decode_table(Forgotten, stored["forgotten"])
    if traced:
        # The array has one column of id texts with `show_ids`, and no column without it.
        ids = np.empty((len(traced[TIME]), int(monitor.show_ids)), object)
        if monitor.show_ids:
            ids[:, 0] = list(map(batch.texts.get("ids", {}).get, traced["identity"].tolist()))
        tables["traced"] = codec.decode_table(TracedPairRows, {**traced, "id": ids})
        if _are_all_pairs_traced(monitor):
            pairs = codec.decode_table(PairRows, _without(traced, _SOURCE_COLUMNS))
            tables |= {"reports": pairs, "pairs": pairs}
    return replace(
        no_changes,
        watermark=batch.watermark,
        expiry_watermark=batch.expiry_watermark,
        names=batch.texts.get("names", {}),
        origins=batch.texts.get("origins", {}),
        inputs=_decode_inputs(batch),
        ingest=[ingest for ingest, _ in decode_ingest_counts(batch)],
        **tables,
    )


def _are_all_pairs_traced(monitor: Monitor) -> bool:
    """Returns whether reports, pairs and traced pairs are the same rows, and so are sent once."""
    return monitor.default_label is None and not monitor.unobserved


def _without(table: Columns, dropped: Sequence[str]) -> Columns:
    return {name: column for name, column in table.items() if name not in dropped}


# Snapshots


def encode_snapshot(snapshot: MonitorSnapshot) -> Any:
    samples = encode_samples(snapshot.samples)
    incidents = [list(incident) for incident in snapshot.incidents]
    return [snapshot.watermark, samples, _encode_rejections(snapshot.rejections), incidents]


def decode_snapshot(monitor_name: str, data: Any) -> MonitorSnapshot:
    watermark, samples, rejections, *further = data  # Version 0.2.0 stored no incidents.
    incidents = [RecentIncident(*row) for row in (further[0] if further else [])]
    return MonitorSnapshot(
        monitor_name, watermark, decode_samples(samples), _decode_rejections(rejections), incidents
    )


def _encode_rejections(rejections: Iterable[Rejection]) -> list[list[object]]:
    return [codec.stored_rejection(rejection) for rejection in rejections]


def _decode_rejections(rows: Iterable[Any]) -> list[Rejection]:
    return [Rejection(*row) for row in rows]
