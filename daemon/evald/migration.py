"""Brings a monitor's state from format 1 to today's. Nothing else knows format 1.

Each write turns some old keys into new ones, and the last one sets the monitor's `format`. So a
migration that is killed goes on from where it was.
"""

import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from evald.config.monitor import Monitor
from evald.decode.columns import NO_LABEL, Rows
from evald.join.rows import Layout, Tag, slice_column
from evald.state import codec
from evald.state.keyspace import Keyspace
from evald.state.store import FORMAT
from evald.summaries.agreement import ScoreAgreement
from evald.summaries.names import ESTABLISHED
from evald.times import NO_TIME

log = logging.getLogger(__name__)

ENTRIES_AT_ONCE = 50_000
_OUTCOME_SIZE = 36
_TAG = bytes([Tag.OUTCOME])


def migrate(name: str, monitor: Monitor, shared: Keyspace) -> None:
    """The monitor's config must already be known to fit its state."""
    keyspace = Keyspace(
        shared.store, shared.prefix
    )  # so that no other monitor's writes go with these
    if keyspace.get("meaning") is not None and keyspace.get("format") is None:
        log.info("%s: bringing its state from format 1 to %d", name, FORMAT)
        tables = _NameTables(keyspace)
        entries = _Entries(monitor, keyspace.under("join"), tables)
        while entries.convert_some():
            tables.save()
            keyspace.commit()
        entries.convert_those_ahead()
        tables.save()
        tables.delete_old()
        _convert_windows(monitor, keyspace)
        keyspace.put("format", FORMAT)
        keyspace.commit()
    shared.put("format", FORMAT)


class _NameTables:
    """The join kept them, and its rows held their codes."""

    def __init__(self, keyspace: Keyspace) -> None:
        self._old, self._new = keyspace.under("join"), keyspace.under("names")
        dimensions = {name for layout in self._old.get("layouts") for name in layout}
        self._members: dict[str, dict[int, list[Any]]] = {}
        for table in ["versions", *map(slice_column, dimensions)]:
            old = self._old.under(table).get("members", {})
            self._members[table] = self._new.under(table).get("members") or {
                digest: [*row, ESTABLISHED, NO_TIME] for digest, row in old.items()
            }

    def digests(self, table: str, codes: Rows) -> Any:
        """A code that has gone gives 0, which is pooled."""
        by_code = {row[0]: digest for digest, row in self._members[table].items()}
        return np.array([by_code.get(code, 0) for code in codes.tolist()], np.uint64)

    def keep_pooled(self, rows: Rows) -> None:
        """Predictions that were pooled stay so, though their version has been admitted since."""
        pooled = rows[self.digests("versions", rows["version"]) == 0]
        for digest, arrival in pooled[["version_digest", "arrival"]].tolist():
            if member := self._members["versions"].get(digest):
                member[-1] = max(member[-1], arrival + 1)

    def save(self) -> None:
        for table, members in self._members.items():
            self._new.under(table).put("members", members)
            self._new.under(table).put("last_code", self._old.under(table).get("last_code", 0))

    def delete_old(self) -> None:
        for table in self._members:
            self._old.under(table).clear()


class _Entries:
    def __init__(self, monitor: Monitor, join: Keyspace, tables: _NameTables) -> None:
        self._join, self._tables = join, tables
        self._dtypes = [_old_row(monitor.score_columns, each) for each in join.get("layouts")]
        self._layout = Layout(monitor, join)
        self._old = join.store.scan(join.under("id").prefix)

    def convert_some(self) -> bool:
        """Returns whether any was left."""
        some = list(islice(self._old, ENTRIES_AT_ONCE))
        prefix, staged = self._join.under("ids").prefix, self._join.staged
        for (key, _), entry in zip(some, self._converted([old for _, old in some]), strict=True):
            staged[key], staged[prefix + key[-16:]] = None, entry
        return bool(some)

    def convert_those_ahead(self) -> None:
        """Events that a checkpoint in the middle of a leap left to be applied."""
        if (ahead := self._join.get("predictions")) and ahead["rows"]:
            self._join.put("predictions", ahead | {"rows": next(self._converted([ahead["rows"]]))})
        if ahead := self._join.get("outcomes"):
            rows = np.frombuffer(ahead["rows"], f"V{_OUTCOME_SIZE}").tolist()
            self._join.put("outcomes", ahead | {"rows": b"".join(_TAG + row for row in rows)})

    def _converted(self, entries: list[bytes]) -> Iterator[bytes]:
        """An old entry is rows of one layout, then perhaps an outcome, which is shorter."""
        parts: list[list[bytes]] = [[] for _ in self._dtypes]
        shapes = []
        for entry in entries:
            number = entry[0] if len(entry) > _OUTCOME_SIZE else 0
            count, rest = divmod(len(entry), self._dtypes[number].itemsize)
            parts[number].append(entry[: len(entry) - rest])
            shapes.append((number, count, _TAG + entry[-rest:] if rest else b""))
        rows = [iter(self._rows(number, b"".join(part))) for number, part in enumerate(parts)]
        for number, count, outcome in shapes:
            yield b"".join(islice(rows[number], count)) + outcome

    def _rows(self, number: int, packed: bytes) -> list[bytes]:
        old: Rows = np.frombuffer(packed, self._dtypes[number])
        new = np.zeros(len(old), self._layout.dtypes[number])
        for name in old.dtype.names or ():
            if name.startswith("slice:"):
                new[name] = self._tables.digests(name, old[name])
            elif name != "version_digest":
                new[name] = old[name]
        new["version"], new["label"] = old["version_digest"], NO_LABEL
        new["implied"] = True  # not known, and so not held against the scores
        server = old["served"]["version"]
        is_own = (server == old["version"]) & ~old["shadow"]
        others = self._tables.digests("versions", server)
        new["served"]["version"] = np.where(is_own, old["version_digest"], others)
        self._tables.keep_pooled(old)
        rows: list[bytes] = new.view(f"V{new.itemsize}").tolist()
        return rows


def _old_row(score_columns: int, dimensions: list[str]) -> np.dtype[np.void]:
    served = [("rank", "u1"), ("version", "<i4"), ("decision", "<i2"), ("weight", "<f8")]
    return np.dtype(
        [
            ("layout", "u1"),
            ("version_digest", "<u8"),
            ("arrival", "<i8"),
            ("served", served),
            ("version", "<i4"),
            ("age", "<i8"),
            ("decision", "<i2"),
            ("shadow", "?"),
            ("in_sample", "?"),
            ("weight", "<f8"),
            ("has_amount", "?"),
            ("amount", "<f8"),
            ("scores", "<f8", (score_columns,)),
            *((slice_column(dimension), "<i4") for dimension in dimensions),
        ]
    )


def _convert_windows(monitor: Monitor, keyspace: Keyspace) -> None:
    """Buckets and count windows gain what is now kept about how each decision was given."""
    for view in ("scorecards", "volumes", "slices"):
        for key, packed in keyspace.store.scan(keyspace.under(view).prefix):
            value = codec.unpack(packed)
            if isinstance(value, dict) and "identity" in value:
                count, value["censoring"] = len(value["identity"]), value.pop("sight")
                value |= {"implied": np.ones(count, bool), "positional": np.zeros(count, bool)}
            elif isinstance(value, dict) and value.keys() & {"evaluation", "forecast"}:
                value["agreement"] = ScoreAgreement(monitor).to_columns()
                if "tally" in value:
                    value["cells"] = value.pop("tally")
            keyspace.staged[key] = codec.pack(value)
    for name, value in keyspace.under("detectors").under("reports").committed().items():
        keyspace.under("reports").put(name, value)
    observed = keyspace.under("observed")
    observed.put("added", {shape: w["added"] for shape, w in observed.get("windows", {}).items()})
    observed.delete("windows")
