"""A registered Avro schema, cut down to what decides how its bytes are read.

fastavro refuses defaults, names, symbols and logical types that Java's parser, and so the
registry, accepts. None of them changes the encoding, so fastavro is never shown them.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fastavro.read import LOGICAL_READERS

from evald.decode.avro_values import conversion_of

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_NAMED = ("record", "error", "enum", "fixed")
_CONVERTED = "converted"  # a logical type of our own, whose schema carries the conversion


def _convert(value: Any, schema: Any, _reader_schema: Any) -> Any:
    return schema[_CONVERTED](value)


LOGICAL_READERS.update(
    {f"{kind}-{_CONVERTED}": _convert for kind in (*_PRIMITIVES, "record", "fixed")}
)


def layout_of(schemas: Sequence[Any]) -> Any:
    """Of the last schema, with the types that it takes from the others written into it."""
    layout = _Layout()
    for schema in schemas:
        layout.collect(schema, "")
    return layout.build(schemas[-1], "")


class _Layout:
    def __init__(self) -> None:
        self._definitions: dict[str, tuple[dict[str, Any], str]] = {}  # each with its namespace
        self._new_names: dict[int, str] = {}  # by the identity of a definition

    def collect(self, schema: Any, namespace: str) -> None:
        if isinstance(schema, list):
            for branch in schema:
                self.collect(branch, namespace)
        elif isinstance(schema, dict):
            if schema["type"] in _NAMED:
                full_name, namespace = _names(schema, namespace)
                self._definitions[full_name] = schema, namespace
            match schema["type"]:
                case "record" | "error":
                    self.collect([field["type"] for field in schema["fields"]], namespace)
                case "array":
                    self.collect(schema["items"], namespace)
                case "map":
                    self.collect(schema["values"], namespace)

    def build(self, schema: Any, namespace: str) -> Any:
        if isinstance(schema, list):
            return [self.build(branch, namespace) for branch in schema]
        kind = schema if isinstance(schema, str) else schema["type"]
        if kind in _PRIMITIVES:
            return kind if isinstance(schema, str) else _with_conversion({"type": kind}, schema)
        match schema:
            case {"type": "array"}:
                return {"type": kind, "items": self.build(schema["items"], namespace)}
            case {"type": "map"}:
                return {"type": kind, "values": self.build(schema["values"], namespace)}
            case {"type": "enum"}:
                symbol = partial(_symbol, schema["symbols"])
                return {"type": "int", "logicalType": _CONVERTED, _CONVERTED: symbol}
            case {"type": "fixed", "size": 0}:
                return "null"
            case {"type": "record" | "error" | "fixed"}:
                return self._named(schema, namespace)
        return self.build(*self._definitions.get(f"{namespace}.{kind}") or self._definitions[kind])

    def _named(self, schema: dict[str, Any], namespace: str) -> Any:
        if id(schema) in self._new_names:
            return self._new_names[id(schema)]
        name = self._new_names[id(schema)] = f"type{len(self._new_names)}"
        full_name, namespace = _names(schema, namespace)
        if schema["type"] == "fixed":
            layout = {"type": "fixed", "name": name, "size": schema["size"]}
        else:
            fields = [
                {"name": field["name"], "type": self.build(field["type"], namespace)}
                for field in schema["fields"]
            ]
            layout = {"type": "record", "name": name, "fields": fields}
        return _with_conversion(layout, schema, full_name)


def _names(schema: dict[str, Any], enclosing: str) -> tuple[str, str]:
    """The full name, and the namespace of what is inside."""
    namespace, dot, name = schema["name"].rpartition(".")
    if not dot:
        namespace = enclosing if schema.get("namespace") is None else schema["namespace"]
    return f"{namespace}.{name}" if namespace else name, namespace


def _with_conversion(
    layout: dict[str, Any], schema: dict[str, Any], full_name: str | None = None
) -> dict[str, Any]:
    convert = conversion_of(schema, full_name)
    return layout | {"logicalType": _CONVERTED, _CONVERTED: convert} if convert else layout


def _symbol(symbols: list[str], index: int) -> str:
    if index < 0:
        raise IndexError
    return symbols[index]
