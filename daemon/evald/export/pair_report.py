"""Single pairs as rows of JSON or CSV, priced by today's costs. What is not known is null."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from evald.config.monitor import Monitor
from evald.export.spreadsheet import as_text
from evald.join.changes import Ints
from evald.summaries.names import POOL_NAME
from evald.summaries.pair_records import PairList, costs
from evald.times import NO_TIME

# Each column, with its type in SQL.
COLUMNS = {
    "sign": "TINYINT",
    "id": "VARCHAR",
    "predicted_at": "TIMESTAMPTZ",
    "arrived_at": "TIMESTAMPTZ",
    "labelled_at": "TIMESTAMPTZ",
    "version": "VARCHAR",
    "served": "BOOLEAN",
    "score": "DOUBLE",
    "predicted": "VARCHAR",
    "actual": "VARCHAR",
    "weight": "DOUBLE",
    "amount": "DOUBLE",
    "cost": "DOUBLE",
    "origin": "VARCHAR",
    "position": "BIGINT",
    "slices": "MAP(VARCHAR, VARCHAR)",
}
_SAME_FOR_ALL_ERRORS = ("sign", "served")


def pair_rows(pairs: PairList) -> list[dict[str, Any]]:
    records, monitor, texts = pairs.records, pairs.monitor, pairs.texts
    origins = [texts.get(digest) if digest else None for digest in records["origin"].tolist()]
    positions = zip(origins, records["position"].tolist(), strict=True)
    columns = {
        "sign": records["sign"].tolist(),
        **({} if pairs.ids is None else {"id": pairs.ids}),
        "predicted_at": _instants(records["time"]),
        "arrived_at": _instants(records["arrival"]),
        "labelled_at": _instants(records["date"]),
        "version": [texts.get(digest, POOL_NAME) for digest in records["version"].tolist()],
        "served": records["served"].tolist(),
        "score": [None if math.isnan(score) else score for score in records["score"].tolist()],
        "predicted": [monitor.all_decisions[index] for index in records["decision"].tolist()],
        "actual": [monitor.classes[index] for index in records["actual"].tolist()],
        "weight": records["weight"].tolist(),
        "amount": records["amount"].tolist(),
        "cost": costs(records, monitor).tolist(),
        "origin": origins,
        "position": [None if origin is None else position for origin, position in positions],
        "slices": [
            {name: texts.get(d, POOL_NAME) for name, d in zip(monitor.slices, row, strict=True)}
            for row in records["slices"].tolist()
        ],
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def error_columns(monitor: Monitor) -> list[str]:
    left_out = [*_SAME_FOR_ALL_ERRORS, *([] if monitor.show_ids else ["id"])]
    return [name for name in COLUMNS if name not in left_out]


def error_rows(errors: PairList) -> list[dict[str, Any]]:
    names = error_columns(errors.monitor)
    return [{name: row[name] for name in names} for row in pair_rows(errors)]


def csv_header(columns: list[str], monitor: Monitor) -> list[object]:
    return [*columns[:-1], *(f"slice:{dimension}" for dimension in monitor.slices)]


def csv_cells(rows: list[dict[str, Any]]) -> Iterator[list[object]]:
    for row in rows:
        *plain, (_, slices) = row.items()
        cells = [as_text(cell) if COLUMNS[name] == "VARCHAR" else cell for name, cell in plain]
        yield [*cells, *map(as_text, slices.values())]


def _instants(instants: Ints) -> list[str | None]:
    texts = np.datetime_as_string(instants.astype("datetime64[us]"), timezone="UTC").tolist()
    return [
        None if t == NO_TIME else text for t, text in zip(instants.tolist(), texts, strict=True)
    ]
