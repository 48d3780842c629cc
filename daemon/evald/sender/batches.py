"""A file's records, cut into the bodies of requests."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from evald.records import Integers, Records

_BODY_BYTES = 2**19  # small enough that messages full of `rows` stay under the limit on rows


class RequestBody(NamedTuple):
    content: bytes  # JSON Lines
    is_table: bool
    positions: Integers  # of each line's record in the file


def request_bodies(records: Records) -> Iterator[RequestBody]:
    lines = list(map(_line, records.values))
    start = size = 0
    for end, line in enumerate(lines, 1):
        size += len(line)
        if size >= _BODY_BYTES or end == len(lines):
            is_table = isinstance(records.values[0], Mapping)
            yield RequestBody(b"\n".join(lines[start:end]), is_table, records.positions[start:end])
            start, size = end, 0


def _line(value: bytes | Mapping[str, Any] | None) -> bytes:
    if isinstance(value, Mapping):
        return json.dumps(dict(value)).encode()
    return (value or b"null").replace(b"\n", b" ")
