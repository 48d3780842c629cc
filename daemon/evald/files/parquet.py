"""Parquet, through DuckDB. A plain cell becomes text, as in a CSV file; a nested one is JSON."""

import json
import os
from collections.abc import Callable, Iterator

from evald.errors import EvaldError
from evald.files.chunk import CHUNK_ROWS, Chunk, TableHints, column_key
from evald.records import Records

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_NESTED = {"list", "array", "struct", "map", "variant"}


def read_parquet(
    origin: str, descriptor: int, hints: TableHints, advance: Callable[[float], None]
) -> Iterator[Chunk]:
    """Positions are row numbers, from 1."""
    import duckdb  # slow to import, and most replays do not need it

    file = [f"/dev/fd/{descriptor}"]  # DuckDB would take the file's own name as a pattern
    try:
        with duckdb.connect(config=dict(_OFFLINE)) as database:
            database.execute("SET enable_progress_bar = false")
            [(total,)] = database.execute("SELECT count(*) FROM read_parquet(?)", file).fetchall()
            columns = database.execute("SELECT * FROM read_parquet(?) LIMIT 0", file).description
            names = [column[0] for column in columns]
            kinds = [column[1].id for column in columns]
            nested = [name for name, kind in zip(names, kinds, strict=True) if kind in _NESTED]
            is_id = [column_key(name) in hints.id_columns for name in names]
            cells = ", ".join(_as_text(f"#{n + 1}", kind, is_id[n]) for n, kind in enumerate(kinds))
            database.execute(f"SELECT {cells} FROM read_parquet(?)", file)

            start = 1
            while fetched := database.fetchmany(CHUNK_ROWS):
                rows = [dict(zip(names, row, strict=True)) for row in fetched]
                for name in nested:
                    for row in rows:
                        row[name] = row[name] and json.loads(row[name])
                yield Chunk(Records(origin, range(start, start + len(rows)), rows))
                start += len(rows)
                advance(os.fstat(descriptor).st_size * len(rows) / total)
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0].replace(file[0], origin)
        raise EvaldError(f"cannot read {origin} as Parquet: {cause}") from None


def _as_text(column: str, kind: str, is_id: bool) -> str:
    if kind == "timestamp with time zone":  # a cast would use this machine's zone
        column = f"strftime(make_timestamp(epoch_us({column})), '%Y-%m-%dT%H:%M:%S.%fZ')"
    elif kind == "decimal" and is_id:
        column = rf"regexp_replace(CAST({column} AS VARCHAR), '\.0+$', '')"
    elif kind in _NESTED:
        column = f"to_json({column})"
    return f"coalesce(CAST({column} AS VARCHAR), '')"
