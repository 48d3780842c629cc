"""The steps of a path that open a value, such as `.json()`."""

import base64
import csv
import io
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from evald.decode.answers import answer_fields, response_rows
from evald.decode.ids import lower_case
from evald.decode.messages import read_json, read_text
from evald.decode.numbers import scaled_decimal
from evald.decode.reasons import Fault, kind_of

_CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_CONNECT_DATES = ("org.apache.kafka.connect.data.Date", "io.debezium.time.Date")


def open_value(opener: str, value: Any, *arguments: int) -> Any:
    try:
        return _OPENERS[opener](value, *arguments)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, csv.Error):
        # An opener is written for well-formed input, and any other shape trips it.
        return Fault("malformed", f"leads to {kind_of(value)} that {opener}() cannot open")


def _json(value: str | bytes) -> Any:
    return read_json(value if isinstance(value, bytes) else value.encode())


def _csv(value: str | bytes) -> list[list[str]]:
    text = value.decode() if isinstance(value, bytes) else value
    lines = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True)
    return [cells for cells in lines if cells]


def _base64(value: str) -> str | Fault | None:
    return read_text(base64.b64decode(value, validate=True))


def _tensor(tensor: dict[str, Any]) -> list[Any]:
    """The rows of `{shape, data}` or `{shape, values}`, whose cells may be flat or nested."""
    cells = tensor["data"] if "data" in tensor else tensor["values"]
    count, *row_shape = tensor["shape"]
    if not isinstance(cells, list):
        raise TypeError
    if len(cells) == count:
        return cells
    (width,) = row_shape
    if not (isinstance(count, int) and isinstance(width, int) and count * width == len(cells)):
        raise ValueError
    return [cells[start : start + width] for start in range(0, len(cells), width)]


def _decimal(value: Any, scale: int | None = None) -> Decimal:
    """Kafka Connect's: a big-endian integer in base64, alone or as `{scale, value}`."""
    if isinstance(value, Decimal):  # its schema has opened it already
        return value
    if isinstance(value, dict):
        value, scale = value["value"], value["scale"]
    data = value if isinstance(value, bytes) else base64.b64decode(value, validate=True)
    if scale is None:
        raise ValueError
    return scaled_decimal(data, scale)


def _connect(message: Any) -> Any:
    """The payload of Kafka Connect's `{schema, payload}`. A message without one stays as it is."""
    if not isinstance(message, dict) or "payload" not in message:
        return message
    return _typed(message["payload"], message.get("schema") or {})


def _typed(value: Any, schema: dict[str, Any]) -> Any:
    name = schema.get("name")
    if name == _CONNECT_DECIMAL and isinstance(value, str):
        return open_value("decimal", value, int(schema["parameters"]["scale"]))
    if name in _CONNECT_DATES and isinstance(value, int):
        return date(1970, 1, 1) + timedelta(days=value)
    if not isinstance(value, dict):
        return value
    if name == _VARIABLE_DECIMAL:
        return open_value("decimal", value)
    fields = {field["field"]: field for field in schema.get("fields", ())}
    return {key: _typed(item, fields.get(key, {})) for key, item in value.items()}


_OPENERS: dict[str, Callable[..., Any]] = {
    "json": _json,
    "csv": _csv,
    "base64": _base64,
    "tensor": _tensor,
    "decimal": _decimal,
    "connect": _connect,
    "response": response_rows,
    "answer": answer_fields,
    "lower": lower_case,
}
