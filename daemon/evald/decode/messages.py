"""Bytes become values: JSON, text, or the Confluent wire format. Each message is parsed alone."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, with_config
from pydantic_core import from_json
from typing_extensions import TypedDict

from evald import limits
from evald.config.paths import header_key
from evald.decode.reasons import Fault
from evald.decode.registry import Registry
from evald.records import Headers

_MAGIC = b"\0"  # no JSON or text starts with it
_PREFIX_BYTES = 5
_WIDE_BYTES = 256
_TOO_LARGE = Fault("too_large", f"is longer than {limits.MESSAGE_BYTES:,} bytes", True)


class MessageReader:
    def __init__(self, keys: Collection[str] | None, registry: Registry | None) -> None:
        """`keys` are those of a message that are looked at, or None if it is needed whole."""
        self._registry = registry
        self._parse_keys = None if keys is None else _parser_of(keys)

    def messages(self, messages: Sequence[Any]) -> list[Any]:
        is_wide = sum(map(len, filter(None, messages))) > _WIDE_BYTES * len(messages)
        # Picking keys costs a little for each message, and saves building all that is not read.
        parse = self._parse_keys if is_wide else None
        values: list[Any] = []
        for message in messages:
            try:
                if len(message) > limits.MESSAGE_BYTES:
                    values.append(_TOO_LARGE)
                elif parse is not None:
                    values.append(parse(message))
                else:  # ids never repeat, so a cache of values would only cost time
                    values.append(from_json(message, cache_strings="keys"))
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


def read_headers(column: Sequence[Headers]) -> list[dict[str, Any]]:
    distinct = {id(headers): headers for headers in column}  # a request's records share theirs
    read = {
        identity: {header_key(name): read_text(value) for name, value in headers}
        for identity, headers in distinct.items()
    }
    return [read[id(headers)] for headers in column]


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


def _parser_of(keys: Collection[str]) -> Callable[[bytes], Any]:
    message = TypedDict("message", dict.fromkeys(keys, Any), total=False)  # type: ignore[misc]
    return TypeAdapter(with_config(cache_strings="keys")(message)).validator.validate_json


def _blame_message(value: Any) -> Any:
    return replace(value, is_of_message=True) if isinstance(value, Fault) else value
