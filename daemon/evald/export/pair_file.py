"""Pairs as a file of JSON Lines, CSV or Parquet. It appears whole, or not at all."""

import csv
import json
import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from evald.config.monitor import Monitor
from evald.errors import EvaldError
from evald.export.pair_report import COLUMNS, csv_cells, csv_header, pair_rows
from evald.summaries.pair_records import PairList

SUFFIXES = (".parquet", ".csv", ".jsonl", ".ndjson")


def write_pairs(path: Path, monitor: Monitor, parts: Iterable[PairList]) -> None:
    """In the format that the name's suffix gives. The parts must have their ids."""
    suffix = path.suffix.lower()
    try:
        with TemporaryDirectory(prefix=".evald-", dir=path.parent) as folder:
            draft = Path(folder, "pairs")
            with draft.open("w", encoding="utf-8", newline="") as file:
                if suffix == ".csv":
                    writer = csv.writer(file)
                    writer.writerow(csv_header(list(COLUMNS), monitor))
                    for part in parts:
                        writer.writerows(csv_cells(pair_rows(part)))
                else:
                    file.writelines(f"{json.dumps(r)}\n" for part in parts for r in pair_rows(part))
            (_as_parquet(draft) if suffix == ".parquet" else draft).replace(path)
    except OSError as error:
        raise EvaldError(f"cannot write {path}: {error.strerror or error}") from error


def _as_parquet(lines: Path) -> Path:
    import duckdb  # slow to import, and the other formats do not need it

    parquet = lines.absolute().with_suffix(".parquet")
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with lines.open("rb") as file, duckdb.connect(config=dict(offline)) as database:
            database.execute("SET enable_progress_bar = false")
            database.execute(
                "COPY (FROM read_json($lines, format = 'newline_delimited', columns = $columns)) "
                "TO $parquet (FORMAT parquet)",
                # DuckDB would take the file's own name as a pattern.
                {
                    "lines": f"/dev/fd/{file.fileno()}",
                    "columns": COLUMNS,
                    "parquet": os.fspath(parquet),
                },
            )
    except duckdb.Error as error:
        raise OSError(str(error).partition("\n")[0]) from None
    return parquet
