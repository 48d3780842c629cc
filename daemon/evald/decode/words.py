"""Ids, names and labels. Each rule takes what a path found, and passes None and faults through."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from types import NoneType
from typing import Any, TypeVar
from uuid import UUID

from evald import limits
from evald.config.labels import label_key
from evald.decode.reasons import Fault, wrong_type

T = TypeVar("T")

_WHOLE = re.compile(r"(-?[0-9]+)\.0")
_SCIENTIFIC = re.compile(r"[0-9]\.[0-9]+[eE]\+[0-9]+")
_EXACT_IN_A_FLOAT = 2**53
_ROUNDED = Fault("wrong_type", "is a floating-point number that has lost digits: send it as text")
_SURROGATE = re.compile("[\ud800-\udfff]")
_QUOTED_LENGTH = 40


def each_distinct(rule: Callable[[Any], T], values: Sequence[Any]) -> list[T]:
    """Labels and versions repeat, so a rule is run once for each that a batch has."""
    kinds = set(map(type, values)) - {NoneType}
    if len(kinds) > 1 or not kinds <= {str, int, bool, float}:  # to a set, 1 and True are one
        return list(map(rule, values))
    results = {value: rule(value) for value in set(values)}
    return list(map(results.__getitem__, values))


def id_texts(values: list[Any]) -> list[Any]:
    """What `id_text` gives for each, with short cuts for plain integers and plain text."""
    kinds = set(map(type, values))
    texts = list(map(str, values)) if kinds == {int} else values
    if kinds in ({int}, {str}) and max(map(len, texts)) <= limits.ID_LENGTH:
        together = "".join(texts)
        if together.isascii() and "." not in together and all(texts := list(map(str.strip, texts))):
            return texts
    return list(map(id_text, values))


def id_text(value: Any) -> str | Fault | None:
    """7, 7.0, "7" and "7.0" are one id, and "007" is another."""
    if isinstance(value, float | Decimal):
        value = format(value, "f") if isinstance(value, Decimal) else repr(value)
        if not re.fullmatch(r"-?[0-9]+(\.0+)?", value):
            return _ROUNDED if "+" in value else Fault("wrong_type", "is not a whole number")
        value = re.sub(r"\.0+", ".0", value)
    elif type(value) in (int, UUID):
        value = str(value)
    elif not isinstance(value, str):
        return None if value is None else wrong_type(value, "text or an integer")
    text = _text(value, limits.ID_LENGTH)
    if not isinstance(text, str) or "." not in text:
        return text
    if whole := _WHOLE.fullmatch(text):
        return whole[1] if abs(int(whole[1])) < _EXACT_IN_A_FLOAT else _ROUNDED
    return _ROUNDED if _SCIENTIFIC.fullmatch(text) else text


def name_text(value: Any) -> str | Fault | None:
    """A version or a slice's value, spelled as the config would spell it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float | Decimal | UUID | date):
        text = _text(str(value), limits.LABEL_LENGTH)
        # An accent may be a character of its own or part of its letter, and looks the same.
        return unicodedata.normalize("NFC", text) if isinstance(text, str) else text
    return None if value is None else wrong_type(value, "text or a number")


class Vocabulary:
    """The words for a monitor's classes, or for its decisions."""

    def __init__(self, names: Sequence[str], label_map: Mapping[str, str | None]) -> None:
        self._names = names
        own = {label_key(name): index for index, name in enumerate(names)}
        self._indexes: dict[str, int | None] = dict(own)
        for word, target in label_map.items():
            if target is None:
                self._indexes[label_key(word)] = None
            elif label_key(target) in own:
                self._indexes[label_key(word)] = own[label_key(target)]

    def index(self, value: Any) -> int | Fault | None:
        if isinstance(value, list):
            if len(value) != 1 or isinstance(value[0], list):
                return self._one_hot(value)
            (value,) = value
        text = name_text(value)
        if not isinstance(text, str):
            return text
        key = label_key(text)
        if key in self._indexes:
            return self._indexes[key]
        listed = ", ".join(self._names)
        known = listed if len(listed) <= 2 * _QUOTED_LENGTH else "the monitor's classes"
        return Fault(
            "unknown_label",
            f"is {text[:_QUOTED_LENGTH]!r}, which is not one of {known} and not in `label_map`",
        )

    def _one_hot(self, flags: list[Any]) -> int | Fault:
        if len(flags) == len(self._names):
            keys = [label_key(str(name_text(flag))) for flag in flags]
            if keys.count("1") == 1 and keys.count("0") == len(keys) - 1:
                return keys.index("1")
        return Fault("wrong_type", f"is a list, but not {len(self._names)} flags with one set")


def _text(value: str, longest: int) -> str | Fault | None:
    if len(value) > longest:
        return Fault("too_large", f"is longer than {longest:,} characters")
    if not value.isascii() and _SURROGATE.search(value):
        return Fault("malformed", "has half of a surrogate pair, so it is not Unicode text")
    return value.strip() or None
