"""Opening a file, and choosing its reader. It is read once, from the start, so a pipe will do."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TextIO

from evald import limits
from evald.errors import EvaldError
from evald.files.chunk import Chunk, TableHints, column_key
from evald.files.delimited import read_delimited
from evald.files.json_text import is_document, read_document, read_lines
from evald.files.parquet import read_parquet
from evald.files.text import BLOCK_CHARACTERS, open_text, require_utf8

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


def read_file(
    path: Path, hints: TableHints, advance: Callable[[float], None] = lambda size: None
) -> Iterator[Chunk]:
    """`advance` is told how many more of the file's bytes each chunk stands for."""
    for chunk in _read_chunks(path, hints, advance):
        if hints.refuses_weight and len(chunk.records):
            _refuse_weight(path, chunk.records.values[0])
        yield chunk


def _refuse_weight(path: Path, record: object) -> None:
    """A table often holds the model's features too, and a weight multiplies every figure."""
    for name in record if isinstance(record, Mapping) else ():
        if column_key(name) == "weight":
            raise EvaldError(
                f"{path}: the column {name!r} may be a sampling weight or a feature of the model. "
                "On its source, set `fields: {weight: weight}` if each row stands for that many "
                "events, or else `fields: {weight: null}`"
            )


def _read_chunks(
    path: Path, hints: TableHints, advance: Callable[[float], None]
) -> Iterator[Chunk]:
    try:
        with path.open("rb") as file:
            magic = file.peek(4)[:4]
            if magic == b"PK\x03\x04":
                raise EvaldError(f"{path} is a workbook or a zip archive: save it as CSV")
            if magic == b"PAR1":
                yield from read_parquet(str(path), file.fileno(), advance)
                return
            binary = gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file
            with open_text(binary) as text:
                yield from _reporting(_read_text(path, text, hints), file, advance)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise EvaldError(f"{path} is a damaged or unfinished gzip file: {error}") from error
    except OSError as error:
        raise EvaldError(f"cannot read {path}: {error.strerror}") from error


def _read_text(path: Path, text: TextIO, hints: TableHints) -> Iterator[Chunk]:
    origin = str(path)
    head = text.read(BLOCK_CHARACTERS)
    require_utf8(origin, head[:1], 1)
    if is_document(head):
        return read_document(origin, head + text.read())
    blocks = _whole_lines(head, text)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _JSON_SUFFIXES or head.lstrip().startswith(("{", "[")):
        return read_lines(origin, blocks)
    return read_delimited(origin, blocks, hints)


def _whole_lines(head: str, text: TextIO) -> Iterator[str]:
    """Blocks without their last line end. A line past the limit is cut short, still past it."""
    for block in chain([head], iter(lambda: text.read(BLOCK_CHARACTERS), "")):
        rest = excess = text.readline(limits.MESSAGE_BYTES + 1)
        while excess and not excess.endswith("\n"):
            excess = text.readline(BLOCK_CHARACTERS)
        yield (block + rest).removesuffix("\n")


def _reporting(
    chunks: Iterator[Chunk], file: io.BufferedReader, advance: Callable[[float], None]
) -> Iterator[Chunk]:
    reported = 0
    for chunk in chunks:
        yield chunk
        if file.seekable():
            advance(file.tell() - reported)
            reported = file.tell()
