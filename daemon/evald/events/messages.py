"""Bytes become values: JSON, text, or the Confluent wire format. Each message is parsed alone."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, with_config
from pydantic_core import from_json
from typing_extensions import TypedDict

from evald import limits
from evald.config.paths import header_key
from evald.events.reasons import Fault
from evald.events.registry import Registry
from evald.sources.records import Headers

_MAGIC = b"\0"  # no JSON or text starts with it
_PREFIX_BYTES = 5
_TOO_LARGE = Fault("too_large", f"is longer than {limits.MESSAGE_BYTES:,} bytes", True)


class MessageReader:
    def __init__(self, keys: Collection[str] | None, registry: Registry | None) -> None:
        """Given the keys that matter, it builds nothing for a message's others."""
        self._registry = registry
        self._parse: Callable[[bytes], Any] = from_json
        if keys is not None:
            wanted = TypedDict("wanted", dict.fromkeys(keys, Any), total=False)  # type: ignore[misc]
            # Ids never repeat, so a cache of values would only cost time.
            adapter = TypeAdapter(with_config(cache_strings="keys")(wanted))
            self._parse = adapter.validator.validate_json

    def messages(self, messages: Sequence[Any]) -> list[Any]:
        parse, values = self._parse, []
        for message in messages:
            try:
                values.append(
                    parse(message) if len(message) <= limits.MESSAGE_BYTES else _TOO_LARGE
                )
            except (TypeError, ValueError):  # null, broken, framed, or not an object
                values.append(_blame_message(self._unusual(message)) if message else None)
        return values

    def key(self, key: bytes | None) -> Any:
        return self._framed(key) if key and key.startswith(_MAGIC) else read_text(key)

    def _unusual(self, message: bytes) -> Any:
        return self._framed(message) if message.startswith(_MAGIC) else read_json(message)

    def _framed(self, data: bytes) -> Any:
        if len(data) < _PREFIX_BYTES:
            return Fault("malformed", "starts with a zero byte, but is too short to name a schema")
        if self._registry is None:
            return Fault("unknown_schema", "starts with a zero byte: it needs `schema_registry`")
        schema = self._registry.schema(int.from_bytes(data[1:_PREFIX_BYTES]))
        if isinstance(schema, Fault):
            return schema
        body = data[_PREFIX_BYTES:]
        return read_json(body) if schema is None else schema.read(body)


def read_texts(messages: Sequence[Any]) -> list[Any]:
    return [_blame_message(read_text(message)) for message in messages]


def read_headers(headers: Headers) -> dict[str, Any]:
    return {header_key(name): read_text(value) for name, value in headers}


def read_text(data: bytes | None) -> str | Fault | None:
    if data is None:
        return None
    if len(data) > limits.MESSAGE_BYTES:
        return _TOO_LARGE
    try:
        return data.decode()
    except UnicodeDecodeError:
        return Fault("malformed", "is not UTF-8")


def read_json(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError as error:
        if "recursion limit" in str(error):
            return Fault("too_large", f"is nested more than {limits.NESTING} deep")
        return Fault("malformed", f"is not JSON: {error}")


def _blame_message(value: Any) -> Any:
    return replace(value, is_of_message=True) if isinstance(value, Fault) else value
