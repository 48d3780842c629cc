"""Avro's logical types, and those that Debezium adds.

A value that cannot be converted, such as a timestamp of infinity, becomes a fault in its own
place. It then rejects the message only if a path leads to it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from io import BytesIO
from typing import Any
from uuid import UUID

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from evald.decode.numbers import scaled_decimal
from evald.decode.reasons import Fault

Conversion = Callable[[Any], Any]

_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_DEBEZIUM_DATE = "io.debezium.time.Date"
_BIG_DECIMAL = parse_schema(
    {
        "type": "record",
        "name": "BigDecimal",
        "fields": [{"name": "value", "type": "bytes"}, {"name": "scale", "type": "int"}],
    }
)
_USUAL_UUID = re.compile("-".join(f"[0-9a-f]{{{digits}}}" for digits in (8, 4, 4, 4, 12)))
_BAD_DECIMAL = Fault("out_of_range", "is a decimal with no digits, or too many")
_BAD_TIME = Fault("bad_time", "is beyond the years 1 to 9999, or the hours of a day")


def conversion_of(schema: dict[str, Any], full_name: str | None) -> Conversion | None:
    """None where there is no logical type. Avro has readers ignore an unknown or invalid one."""
    kind, connect_name = schema["type"], schema.get("connect.name")
    if kind == "record" and _VARIABLE_DECIMAL in (full_name, connect_name):
        return _or_fault(_variable_decimal, _BAD_DECIMAL)
    logical = "date" if connect_name == _DEBEZIUM_DATE else schema.get("logicalType")
    match kind, logical:
        case "bytes" | "fixed", "decimal":
            if type(scale := schema.get("scale", 0)) is int:
                return _or_fault(lambda data: scaled_decimal(data, scale), _BAD_DECIMAL)
        case "bytes", "big-decimal":
            return _or_fault(_big_decimal, _BAD_DECIMAL)
        case "string" | "fixed", "uuid":
            return _uuid
        case "int" | "long", str() if read := LOGICAL_READERS.get(f"{kind}-{logical}"):
            return _or_fault(lambda number: read(number, schema, None), _BAD_TIME)
    return None


def _or_fault(convert: Conversion, fault: Fault) -> Conversion:
    def guarded(value: Any) -> Any:
        try:
            return convert(value)
        except (ArithmeticError, EOFError, LookupError, TypeError, ValueError):
            return fault

    return guarded


def _variable_decimal(parts: Any) -> Decimal:
    return scaled_decimal(parts["value"], parts["scale"])


def _big_decimal(data: bytes) -> Decimal:
    return _variable_decimal(schemaless_reader(BytesIO(data), _BIG_DECIMAL))


def _uuid(value: str | bytes) -> str | bytes:
    """In its usual spelling. Writers do not check the text, and any text will do for an id."""
    if isinstance(value, str) and _USUAL_UUID.fullmatch(value):
        return value
    with suppress(ValueError):
        return str(UUID(value) if isinstance(value, str) else UUID(bytes=value))
    return value
