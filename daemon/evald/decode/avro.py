"""Avro's binary encoding, read with the schema that it was written with."""

import json
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader

from evald.decode.avro_layout import layout_of
from evald.decode.reasons import Fault
from evald.decode.wanted import WHOLE, Wanted


class AvroSchema:
    def __init__(self, texts: Sequence[str], wanted: Wanted = WHOLE) -> None:
        """The schema comes last, after those that it refers to. Raises ValueError if unusable."""
        named: dict[str, Any] = {}
        try:
            layout = layout_of([json.loads(text) for text in texts], wanted)
            # Only a record stays parsed from one message to the next, and it adds no bytes.
            self._is_held = not (isinstance(layout, dict) and layout["type"] == "record")
            holder = {"type": "record", "name": "holder", "fields": [{"name": "v", "type": layout}]}
            self._schema = parse_schema(holder if self._is_held else layout, named)
        except Exception as error:  # whatever a wrong shape happens to trip over
            raise ValueError("is not valid Avro") from error
        try:
            _Bounds(named).takes_bytes(self._schema, ())
        except RecursionError:
            raise ValueError("is nested too deep") from None

    def read(self, body: bytes) -> Any:
        stream = BytesIO(body)
        try:
            message: Any = schemaless_reader(stream, self._schema)
        except Exception:  # whatever the bytes happen to trip over
            return Fault("malformed", "is not Avro of the schema that it names")
        if stream.read(1):
            return Fault("malformed", "is longer than its Avro schema")
        return message["v"] if self._is_held else message


class _Bounds:
    """Refuses the schemas under which a few bytes could overflow fastavro's stack, or never end."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        self._known: dict[str, bool] = {}

    def takes_bytes(self, schema: Any, within: tuple[str, ...]) -> bool:
        if isinstance(schema, str):
            if schema in self._named:
                return self.takes_bytes(self._named[schema], within)
            return schema != "null"
        if isinstance(schema, list):
            for branch in schema:
                self.takes_bytes(branch, within)
            return True
        match schema["type"]:
            case "record":
                return self._record_takes_bytes(schema, within)
            case "array":
                if not self.takes_bytes(schema["items"], within):
                    raise ValueError("has an array of items that take no bytes")
            case "map":
                self.takes_bytes(schema["values"], within)
        return bool(schema["type"] != "null")

    def _record_takes_bytes(self, record: Any, within: tuple[str, ...]) -> bool:
        name = record["name"]
        if name in within:
            raise ValueError("has a record that contains itself, so its nesting has no limit")
        if name not in self._known:
            fields = [self.takes_bytes(f["type"], (*within, name)) for f in record["fields"]]
            self._known[name] = any(fields)
        return self._known[name]
