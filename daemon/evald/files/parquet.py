"""Parquet, through DuckDB. A plain cell reads as text, as in a CSV file; a nested one is JSON."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import from_json

from evald.errors import EvaldError
from evald.files.arrow_column import ArrowColumn
from evald.files.chunk import Chunk, TableHints, column_key
from evald.files.table import Table
from evald.records import Records

BATCH_ROWS = 2**15
_INTEGERS = {"tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger"}
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
# Left to itself, DuckDB holds several row groups for each core, and is no quicker.
_FRUGAL = {
    "threads": 1,
    "async_threads": 0,
    "read_ahead_depth": 0,
    "enable_external_file_cache": False,
}
_NESTED = {"list", "array", "struct", "map", "variant"}


def read_parquet(
    origin: str, descriptor: int, hints: TableHints, advance: Callable[[float], None]
) -> Iterator[Chunk]:
    """Positions are row numbers, from 1."""
    import duckdb  # slow to import, and most replays do not need it

    path = f"/dev/fd/{descriptor}"  # DuckDB would take the file's own name as a pattern
    file = f"read_parquet('{path}')"
    try:
        with duckdb.connect(config={**_OFFLINE, **_FRUGAL}) as database:
            database.execute("SET enable_progress_bar = false")
            [(total,)] = database.sql(f"SELECT count(*) FROM {file}").fetchall()
            columns = database.sql(f"FROM {file}").description
            kinds = {name: kind.id for name, kind, *_ in columns}
            # Even where none is wanted, the rows are there to be rejected.
            names = list(filter(hints.wants, kinds)) or list(kinds)
            cells = ", ".join(
                _selected(f"#{place}", kind, column_key(name) in hints.id_columns)
                for place, (name, kind) in enumerate(kinds.items(), 1)
                if name in names
            )
            start = 1
            for batch in database.sql(f"SELECT {cells} FROM {file}").to_arrow_reader(BATCH_ROWS):
                read = {
                    name: _parsed(array) if kinds[name] in _NESTED else ArrowColumn(array)
                    for name, array in zip(names, batch.columns, strict=True)
                }
                positions = range(start, start + len(batch))
                yield Chunk(Records(origin, positions, Table(read, len(batch))))
                start += len(batch)
                advance(os.fstat(descriptor).st_size * len(batch) / total)
    except (duckdb.Error, OSError) as error:  # Arrow passes on DuckDB's as the latter
        cause = str(error).partition("\n")[0].replace(path, origin)
        raise EvaldError(f"cannot read {origin} as Parquet: {cause}") from None


def _parsed(array: Any) -> list[Any]:
    return [text and from_json(text) for text in ArrowColumn(array)]


def _selected(column: str, kind: str, is_id: bool) -> str:
    if kind in _INTEGERS:
        return f"CAST({column} AS BIGINT)"
    if kind == "double":
        return column
    if kind == "timestamp with time zone":  # a cast would use this machine's zone
        column = f"strftime(make_timestamp(epoch_us({column})), '%Y-%m-%dT%H:%M:%S.%fZ')"
    elif kind == "decimal" and is_id:
        column = rf"regexp_replace(CAST({column} AS VARCHAR), '\.0+$', '')"
    elif kind in _NESTED:
        column = f"to_json({column})"
    return f"CAST({column} AS VARCHAR)"
