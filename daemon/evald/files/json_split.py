"""Cutting JSON text into records by its brackets and commas, for files and requests alike.

Nothing is parsed and written again. So a large integer keeps its digits, and a bad record does
not spoil its neighbours. Each piece is given with its offset, and with the space around it.
"""

from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np

BLOCK_BYTES = 2**20  # scanning takes several times the memory of the text

_IS_MARK = bytes(byte in b'"[]{},' for byte in range(256))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")] = 1
_DEPTH_CHANGE[list(b"]}")] = -1

Piece = tuple[int, bytes]


def top_level_values(text: bytes) -> Iterator[Piece]:
    """Objects and arrays that follow one another. The text must start with one."""
    cuts = chain(_offsets(text, b"[{", depth=1), [len(text)])
    return ((start, text[start:end]) for start, end in pairwise(cuts))


def array_items(text: bytes) -> Iterator[Piece] | None:
    """None unless the text is one array: its first bracket is closed by its last byte."""
    last = len(text) - 1
    if text[:1] + text[-1:] != b"[]" or next(_offsets(text, b"]}", depth=0), None) != last:
        return None
    if not text[1:-1].strip():
        return iter(())
    cuts = chain([0], _offsets(text, b",", depth=1), [last])
    return ((start + 1, text[start + 1 : end]) for start, end in pairwise(cuts))


def cut_between_records(text: bytes) -> tuple[bytes, bytes]:
    """Cuts the start of a document as late as it can. An array is closed, and opened again."""
    start = max(_offsets(text, b"[{", depth=1), default=0)
    last = text[start:]
    if last.startswith(b"[") and (comma := max(_offsets(last, b",", depth=1), default=0)):
        return text[: start + comma] + b"]", b"[" + last[comma + 1 :]
    return text[:start], last


def _offsets(text: bytes, wanted: bytes, depth: int) -> Iterator[int]:
    """Of the wanted bytes that are outside strings, and after which so many brackets are open."""
    unescaped = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    was_in_string, was_open = False, 0
    for start in range(0, len(text), BLOCK_BYTES):
        block = unescaped[start : start + BLOCK_BYTES]
        places = np.flatnonzero(np.frombuffer(block.translate(_IS_MARK), bool))
        if not len(places):
            continue
        marks = np.frombuffer(block, np.uint8)[places]
        in_string = np.logical_xor.accumulate(marks == ord('"')) ^ was_in_string
        marks *= ~in_string
        depths = was_open + np.cumsum(_DEPTH_CHANGE.take(marks), dtype=np.int32)
        is_wanted = np.logical_or.reduce([marks == byte for byte in wanted])
        yield from (start + places[is_wanted & (depths == depth)]).tolist()
        was_in_string, was_open = bool(in_string[-1]), int(depths[-1])
