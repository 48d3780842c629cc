"""Bytes as text. Those that are not UTF-8 are kept, so that their line can be named."""

import gzip
import io
from typing import TextIO

from evald.errors import EvaldError

BLOCK_CHARACTERS = 2**20


def open_text(binary: io.BufferedReader | gzip.GzipFile) -> TextIO:
    return io.TextIOWrapper(binary, encoding="utf-8-sig", errors="surrogateescape")


def original_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def require_utf8(origin: str, text: str, first_line: int) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        raise EvaldError(
            f"{origin}, line {line}: the encoding is not UTF-8. Save the file as UTF-8"
        ) from None
