"""The body of a request, cut into records.

Records are cut out as bytes and never parsed and written again. So a large integer keeps its
digits, and a bad record is the decoder's to reject while its neighbours go through.
"""

import codecs
import io
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from evald.limits import REQUEST_RECORDS
from evald.records import Headers, Records, TooManyRecordsError

_CREDENTIALS = {"authorization", "proxy-authorization", "cookie"}

_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")] = 1
_DEPTH_CHANGE[list(b"]}")] = -1


def read_request(body: bytes, headers: Iterable[tuple[bytes, bytes]], arrival: int) -> Records:
    """A record's position is its line, or its place in the array, counted from 1."""
    records = dict(islice(_split(body.removeprefix(codecs.BOM_UTF8)), REQUEST_RECORDS + 1))
    if len(records) > REQUEST_RECORDS:
        raise TooManyRecordsError(f"a request may hold {REQUEST_RECORDS:,} records at most")
    return Records(
        origin="request",
        positions=list(records),
        values=list(records.values()),
        arrivals=[arrival] * len(records),
        headers=[_without_credentials(headers)] * len(records),
    )


def _without_credentials(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    named = ((name.decode("latin-1").lower(), value) for name, value in headers)
    return [(name, value) for name, value in named if name not in _CREDENTIALS]


def _split(body: bytes) -> Iterator[tuple[int, bytes]]:
    text = body.strip()
    if text.startswith(b"[") and text.endswith(b"]") and (elements := _elements(text)):
        return enumerate(elements if text[1:-1].strip() else [], 1)
    if text.startswith(b"{") and b"\n" not in text:
        return enumerate(_adjoining_objects(text), 1)
    if text.startswith(b"{") and _is_one_value(text):
        return enumerate([text], 1)
    return ((number, line) for number, line in _lines(body) if line)


def _lines(body: bytes) -> Iterator[tuple[int, bytes]]:
    return enumerate(map(bytes.strip, io.BytesIO(body)), 1)


def _is_one_value(text: bytes) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True


def _elements(text: bytes) -> Iterator[bytes] | None:
    """None unless the first bracket is closed by the last."""
    marks, depths = _structure(text)
    if depths[-1] != 0 or not depths[:-1].all():
        return None
    commas = np.flatnonzero((marks == ord(",")) & (depths == 1))
    return (text[start + 1 : end].strip() for start, end in _spans(0, commas, len(text) - 1))


def _adjoining_objects(text: bytes) -> Iterator[bytes]:
    """One object, or the JSON Lines that `curl -d @FILE` sends: it drops the line ends."""
    marks, depths = _structure(text)
    starts = np.flatnonzero((marks == ord("{")) & (depths == 1))
    return (text[start:end] for start, end in _spans(0, starts[1:], len(text)))


def _spans(start: int, cuts: NDArray[np.intp], end: int) -> Iterator[tuple[int, int]]:
    return pairwise([start, *cuts[:REQUEST_RECORDS].tolist(), end])


def _structure(text: bytes) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Each byte, or 0 if it is inside a string, and how many brackets are open after it."""
    unescaped = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    marks = unescaped * ~np.logical_xor.accumulate(unescaped == ord('"'))
    return marks, np.cumsum(_DEPTH_CHANGE[marks], dtype=np.int32)
