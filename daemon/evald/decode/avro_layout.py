"""A registered Avro schema, cut down to what decides how its bytes are read.

fastavro refuses defaults, names, symbols and logical types that Java's parser, and so the
registry, accepts. None of them changes the encoding, so fastavro is never shown them.
What is not wanted is not converted, and numbers of a fixed width in a row are taken as one lump.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, groupby
from typing import Any

from fastavro.read import LOGICAL_READERS

from evald.decode.avro_values import Conversion, conversion_of
from evald.decode.wanted import NOTHING, WHOLE, Wanted, by_key

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_WIDTHS = {"boolean": 1, "float": 4, "double": 8}
_NAMED = ("record", "error", "enum", "fixed")
_CONVERTED = "converted"  # a logical type of our own, whose schema carries the conversion


def _convert(value: Any, schema: Any, _reader_schema: Any) -> Any:
    return schema[_CONVERTED](value)


LOGICAL_READERS.update(
    {f"{kind}-{_CONVERTED}": _convert for kind in (*_PRIMITIVES, "record", "fixed")}
)


def layout_of(schemas: Sequence[Any], wanted: Wanted) -> Any:
    """Of the last schema, with the types that it takes from the others written into it."""
    layout = _Layout()
    for schema in schemas:
        layout.collect(schema, "")
    return layout.build(schemas[-1], "", wanted)


class _Layout:
    def __init__(self) -> None:
        self._definitions: dict[str, tuple[dict[str, Any], str]] = {}  # each with its namespace
        self._new_names: dict[tuple[int, Wanted], str] = {}  # by the identity of a definition
        self._unused_names = (f"type{number}" for number in count())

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

    def build(self, schema: Any, namespace: str, wanted: Wanted) -> Any:
        if isinstance(schema, list):
            return [self.build(branch, namespace, wanted) for branch in schema]
        kind = schema if isinstance(schema, str) else schema["type"]
        if kind in _PRIMITIVES:
            is_bare = isinstance(schema, str) or not wanted
            return kind if is_bare else _converted({"type": kind}, conversion_of(schema, None))
        of_each = WHOLE if wanted else NOTHING
        match schema:
            case {"type": "array"}:
                return {"type": kind, "items": self.build(schema["items"], namespace, of_each)}
            case {"type": "map"}:
                return {"type": kind, "values": self.build(schema["values"], namespace, of_each)}
            case {"type": "enum"}:
                return _converted({"type": "int"}, partial(_symbol, schema["symbols"]))
            case {"type": "fixed", "size": 0}:
                return "null"
            case {"type": "record" | "error" | "fixed"}:
                return self._named(schema, namespace, wanted)
        definition = self._definitions.get(f"{namespace}.{kind}") or self._definitions[kind]
        return self.build(*definition, wanted)

    def _named(self, schema: dict[str, Any], namespace: str, wanted: Wanted) -> Any:
        if name := self._new_names.get((id(schema), wanted)):
            return name
        name = self._new_names[id(schema), wanted] = next(self._unused_names)
        full_name, namespace = _names(schema, namespace)
        convert = conversion_of(schema, full_name) if wanted else None
        if schema["type"] == "fixed":
            return _converted({"type": "fixed", "name": name, "size": schema["size"]}, convert)
        fields = self._fields(schema["fields"], namespace, WHOLE if convert else wanted)
        return _converted({"type": "record", "name": name, "fields": list(fields)}, convert)

    def _fields(self, fields: list[Any], namespace: str, wanted: Wanted) -> Iterator[Any]:
        parts = by_key(wanted)
        built = []
        for field in fields:
            part = WHOLE if parts is None else parts.get(field["name"], NOTHING)
            kind = self.build(field["type"], namespace, part)
            width = _WIDTHS.get(kind, 0) if isinstance(kind, str) and not part else 0
            built.append(({"name": field["name"], "type": kind}, width))
        for is_lump, run in groupby(built, lambda each: each[1] > 0):
            members, widths = zip(*run, strict=True)
            if is_lump:
                lump = {"type": "fixed", "name": next(self._unused_names), "size": sum(widths)}
                yield members[0] | {"type": lump}
            else:
                yield from members


def _names(schema: dict[str, Any], enclosing: str) -> tuple[str, str]:
    """The full name, and the namespace of what is inside."""
    namespace, dot, name = schema["name"].rpartition(".")
    if not dot:
        namespace = enclosing if schema.get("namespace") is None else schema["namespace"]
    return f"{namespace}.{name}" if namespace else name, namespace


def _converted(layout: dict[str, Any], convert: Conversion | None) -> dict[str, Any]:
    return layout | {"logicalType": _CONVERTED, _CONVERTED: convert} if convert else layout


def _symbol(symbols: list[str], index: int) -> str:
    if index < 0:
        raise IndexError
    return symbols[index]
