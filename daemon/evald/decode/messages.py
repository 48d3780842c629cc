"""Bytes become values: JSON, text, or the Confluent wire format. Each message is parsed alone.

That format names a schema by a zero byte and an id, or by a one and a GUID. The name stands before
the body, or in a header.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter, with_config
from pydantic_core import from_json
from typing_extensions import TypedDict

from evald import limits
from evald.config.paths import header_key
from evald.decode.reasons import Fault
from evald.decode.registry import Registry
from evald.records import Headers

_BY_ID, _BY_GUID = b"\0", b"\1"  # no JSON or text starts with either
_NAME_BYTES = {_BY_ID: 5, _BY_GUID: 17}
_VALUE_HEADER, _KEY_HEADER = "__value_schema_id", "__key_schema_id"
_WIDE_BYTES = 256
_TOO_LARGE = Fault("too_large", f"is longer than {limits.MESSAGE_BYTES:,} bytes", True)


class MessageReader:
    def __init__(self, keys: Collection[str] | None, registry: Registry | None) -> None:
        """`keys` are those of a message that are looked at, or None if it is needed whole."""
        self._registry = registry
        self._parse_keys = None if keys is None else _parser_of(keys)

    def messages(self, messages: Sequence[Any], headers: Sequence[Headers] | None) -> list[Any]:
        names = _header_column(headers, _VALUE_HEADER)
        if names is None:
            return self._messages_alone(messages)
        pairs = list(zip(messages, names, strict=True))
        values = self._messages_alone([None if name else message for message, name in pairs])
        return [
            _blame_message(self._under_header(message, name)) if message and name else value
            for value, (message, name) in zip(values, pairs, strict=True)
        ]

    def keys(self, keys: Sequence[bytes | None], headers: Sequence[Headers] | None) -> list[Any]:
        names = _header_column(headers, _KEY_HEADER) or [None] * len(keys)
        return [
            self._under_header(key, name) if key and name else self._key_alone(key)
            for key, name in zip(keys, names, strict=True)
        ]

    def _messages_alone(self, messages: Sequence[Any]) -> list[Any]:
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

    def _key_alone(self, key: bytes | None) -> Any:
        return self._framed(key) if key and key[:1] in _NAME_BYTES else read_text(key)

    def _unusual(self, message: bytes) -> Any:
        return self._framed(message) if message[:1] in _NAME_BYTES else read_json(message)

    def _framed(self, data: bytes) -> Any:
        length = _NAME_BYTES[data[:1]]
        if len(data) < length:
            return Fault(
                "malformed", f"starts with byte {data[0]}, but is too short to name a schema"
            )
        return self._with_schema(data[:length], data[length:])

    def _under_header(self, data: bytes, name: bytes) -> Any:
        """A stream processor may pass the header on, and write the body anew in another form."""
        if len(data) > limits.MESSAGE_BYTES:
            return _TOO_LARGE
        # A lone number or `{}` could be Avro by chance.
        if data[0] in b"{[" and (value := read_json(data)) and not isinstance(value, Fault):
            return value
        value = self._with_schema(name, data)
        if isinstance(value, Fault) and value.reason == "malformed" and data.startswith(_BY_ID):
            framed = self._framed(data)
            return value if isinstance(framed, Fault) else framed
        return value

    def _with_schema(self, name: bytes, body: bytes) -> Any:
        length = _NAME_BYTES.get(name[:1])
        if length is None or len(name) < length:  # Protobuf's names go on past that length
            return Fault("malformed", "has a schema header that holds no id or GUID")
        if self._registry is None:
            return Fault("unknown_schema", "names a schema: it needs `schema_registry`")
        digits = name[1:length]
        schema_id = int.from_bytes(digits) if name.startswith(_BY_ID) else UUID(bytes=digits)
        schema = self._registry.schema(schema_id)
        if isinstance(schema, Fault):
            return schema
        return read_json(body) if schema is None else schema.read(body)


def _header_column(column: Sequence[Headers] | None, name: str) -> list[bytes | None] | None:
    """None if no record has the header. Of several the last counts, as in Confluent's client."""
    if column is None or not any(column):
        return None
    distinct = dict(zip(map(id, column), column, strict=True))  # a request's records share theirs
    if not any(key == name for headers in distinct.values() for key, _ in headers):
        return None
    return [dict(headers).get(name) for headers in column]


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
