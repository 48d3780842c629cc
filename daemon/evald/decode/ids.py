"""The text of an id. Its digest is stored, so the text of a sound id must never change."""

import json
import re
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np

from evald import limits
from evald.decode.reasons import Fault, wrong_type
from evald.decode.words import bounded_text
from evald.files.arrow_column import ArrowColumn

# What R, pandas, databases, programs and spreadsheets write where there is no value.
NO_VALUE = frozenset(
    {
        *("NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "None", "null", "NULL", "(null)", "\\N"),
        *("<nil>", "undefined", "-", "?", ".", "#N/A", "#NV", "#N/D", "#N/B", "#NULL!", "#NUM!"),
        *("#REF!", "#VALUE!", "#NAME?", "#DIV/0!"),
    }
)
_LONGEST_NO_VALUE = max(map(len, NO_VALUE))

_WHOLE = re.compile(r"(-?[0-9]+)\.0")
_SCIENTIFIC = re.compile(r"-?[0-9]([.,\u066b][0-9]+)?[eE]\+[0-9]+")
_EXPONENT_ENDS_A_LINE = re.compile(r"\+(?<=[0-9][eE]\+)[0-9]+(\n|$)")
# Six digits are what C's %g rounds to, and R itself keeps only 15.
_AS_R_WRITES = re.compile(r"-?[1-9]([.,][0-9]{0,3}[1-9])?e\+(0[5-9]|1[0-4])")
_EXACT_IN_A_FLOAT = 2**53
_ROUNDED = Fault("wrong_type", "is a floating-point number that has lost digits: send it as text")


def id_texts(values: list[Any]) -> list[Any]:
    """What `id_text` gives for each, with short cuts for plain integers and plain text."""
    kinds = set(map(type, values))
    if kinds == {NoneType}:
        return values
    if kinds == {int}:
        texts = list(map(str, values))
        if max(map(len, texts)) <= limits.ID_LENGTH:
            return texts
    elif kinds == {str} and _are_plain(texts := list(map(str.strip, values))):
        return texts
    return list(map(id_text, values))


def column_ids(column: ArrowColumn) -> list[bytes] | None:
    """In UTF-8, if each cell of a file's column is plainly its own text."""
    words = column.as_text()
    if words is None or not words.is_full:
        return None
    if not column.is_text:
        return words.encoded()
    shortest, longest = words.lengths.min(), words.lengths.max()
    if shortest == 0 or longest > limits.ID_LENGTH:
        return None
    # No space, no plus and no point, and so nothing to strip and no number to spell out.
    letters = np.frombuffer(words.text, np.uint8)
    if letters.min() <= ord("+") or letters.max() > ord("~") or b"." in words.text:
        return None
    return words.encoded() if shortest > _LONGEST_NO_VALUE or NO_VALUE.isdisjoint(words) else None


def id_text(value: Any) -> str | Fault | None:
    """7, 7.0, "7" and "7.0" are one id, and "007" is another."""
    if isinstance(value, float | Decimal):
        # A decimal is exact at any size, so it is spared the test for lost digits below.
        is_exact = isinstance(value, Decimal)
        value = re.sub(r"\.0+$", "", format(value, "f")) if is_exact else repr(value)
        if not re.fullmatch(r"-?[0-9]+(\.0+)?", value):
            return _ROUNDED if "+" in value else Fault("wrong_type", "is not a whole number")
    elif type(value) in (int, UUID):
        value = str(value)
    elif not isinstance(value, str):
        return None if value is None else wrong_type(value, "text or an integer")
    text = bounded_text(value.strip(), limits.ID_LENGTH)
    if not isinstance(text, str):
        return text
    if text in NO_VALUE:
        return None
    if "." in text and (whole := _WHOLE.fullmatch(text)):
        return whole[1] if abs(int(whole[1])) < _EXACT_IN_A_FLOAT else _ROUNDED
    return _spelled_out(text) if "+" in text and _SCIENTIFIC.fullmatch(text) else text


def lower_case(value: Any) -> Any:
    """But for what `id_text` knows by its case: `NA` is no id, and `1E+11` is a rounded one."""
    if not isinstance(value, str) or value.strip() in NO_VALUE or _SCIENTIFIC.fullmatch(value):
        return value
    return value.lower()


def joined_id(parts: Sequence[Any]) -> str | Fault | None:
    """A JSON list, so that 1 and 23 differ from 12 and 3, whatever characters the parts hold."""
    texts = [part.isoformat() if isinstance(part, date) else id_text(part) for part in parts]
    for text in texts:
        if isinstance(text, Fault):
            return text
    return None if None in texts else json.dumps(texts, ensure_ascii=False)


def _are_plain(texts: list[str]) -> bool:
    lengths, lines = set(map(len, texts)), "\n".join(texts) + "\n"
    return (
        min(lengths) > 0
        and max(lengths) <= limits.ID_LENGTH
        and lines.isascii()
        and not ("." in lines and ".0\n" in lines)
        and not ("+" in lines and _EXPONENT_ENDS_A_LINE.search(lines))
        and (min(lengths) > _LONGEST_NO_VALUE or NO_VALUE.isdisjoint(texts))
    )


def _spelled_out(text: str) -> str | Fault:
    """R writes 100000 as 1e+05, since that is shorter. A spreadsheet's 1E+11 is rounded."""
    if _AS_R_WRITES.fullmatch(text):
        digits = str(int(Decimal(text.replace(",", "."))))
        if len(text) < len(digits):
            return digits
    return _ROUNDED
