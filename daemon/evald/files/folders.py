"""A table that is spread over files, as Spark, Hive and the warehouses export one."""

import glob
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from evald.errors import EvaldError
from evald.files.chunk import Chunk, column_key
from evald.files.table import Table

_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_OBJECT_START = re.compile(rb'\s*\{(?=\s*")')


def files_at(path: Path) -> list[Path]:
    """Those in a folder or matching a glob, in order, or else the path itself."""
    is_glob = re.search(r"[*?\[]", str(path)) and not path.exists()
    if not (is_glob or path.is_dir()):
        return [path]
    # Path.glob takes no absolute pattern.
    matches = glob.glob(str(path), recursive=True) if is_glob else [str(path)]  # noqa: PTH207
    files = {file for match in matches for file in _under(Path(match))}
    found = [file for file in files if not any(map(_is_marker, {*file.parts} - {*path.parts}))]
    if not found:
        raise EvaldError(
            f"no file matches {path}" if is_glob else f"the folder {path} has no files"
        )
    return sorted(found)


def with_partitions(chunk: Chunk, file: Path) -> Chunk:
    """A folder named `key=value` gives a column to the files in it, unless they have their own."""
    named = filter(None, map(_PARTITION.fullmatch, file.parent.parts))
    cells = {unquote(m[1]): "" if m[2] == _NULL_PARTITION else unquote(m[2]) for m in named}
    if not cells or not len(chunk.records):
        return chunk
    values: Sequence[Any] = chunk.records.values
    if isinstance(values, Table):
        own = set(map(column_key, values.columns))
        added = {
            key: [cell] * len(values) for key, cell in cells.items() if column_key(key) not in own
        }
        values = values.with_columns(added)
    else:  # of two equal keys in a message, the later counts
        start = json.dumps(cells).encode()[:-1] + b","
        values = [start + v[m.end() :] if (m := _OBJECT_START.match(v)) else v for v in values]
    return replace(chunk, records=replace(chunk.records, values=values))


def _under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / "_delta_log").exists():
        raise EvaldError(
            f"{path} is a Delta table, whose files also hold deleted rows: export it as Parquet"
        )
    return [file for file in path.rglob("*") if file.is_file()]


def _is_marker(name: str) -> bool:
    """Such as `_SUCCESS`, `_temporary` and `.part-0.crc`."""
    return name.startswith(("_", ".", "~$")) and "=" not in name
