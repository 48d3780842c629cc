"""JSON Lines, and JSON documents. Each record is handed on as it was written, like a message."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import compress, islice

from evald.errors import EvaldError
from evald.files.chunk import CHUNK_ROWS, Chunk
from evald.files.text import original_bytes
from evald.records import Records

_SPACE = re.compile(r"\s*")
# It only finds where a value ends, so numbers of any length may stay text.
_SCANNER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def is_document(head: str) -> bool:
    """Whether a file that starts so is an array or indented objects, not a record on each line."""
    first, _, rest = head.strip().partition("\n")
    first = first.rstrip()
    return first == "{" or (first.startswith("[") and not (first.endswith("]") and rest))


def read_lines(origin: str, blocks: Iterator[str]) -> Iterator[Chunk]:
    start = 1
    for block in blocks:
        lines = original_bytes(block).split(b"\n")
        numbers: Sequence[int] = range(start, start + len(lines))
        start += len(lines)
        if not all(filled := list(map(bytes.strip, lines))):
            numbers, lines = list(compress(numbers, filled)), list(compress(lines, filled))
        yield Chunk(Records(origin, numbers, lines))


def read_document(origin: str, text: str) -> Iterator[Chunk]:
    spans = _spans(text)
    line, counted = 1, 0
    try:
        while batch := list(islice(spans, CHUNK_ROWS)):
            numbers = []
            for start, _ in batch:
                line += text.count("\n", counted, start)
                counted = start
                numbers.append(line)
            yield Chunk(Records(origin, numbers, [original_bytes(text[a:b]) for a, b in batch]))
    except json.JSONDecodeError as error:
        raise EvaldError(
            f"{origin}, line {error.lineno}: not valid JSON ({error.msg}). Mend it, or write "
            "JSON Lines, where a broken record does not hide the ones after it"
        ) from None
    except RecursionError:
        raise EvaldError(f"{origin}: its JSON is nested too deeply") from None


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each record lies: the items of top-level arrays, and other top-level values."""
    at = _after_space(text, 0)
    while at < len(text):
        in_array = text[at] == "["
        at = _after_space(text, at + in_array)
        while not (in_array and text.startswith("]", at)):
            end = _SCANNER.raw_decode(text, at)[1]
            yield at, end
            at = _after_space(text, end)
            if not in_array:
                break
            if text.startswith(",", at):
                at = _after_space(text, at + 1)
            elif not text.startswith("]", at):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
        at = _after_space(text, at + in_array)


def _after_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at
