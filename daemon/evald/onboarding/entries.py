"""A config as keys with comments, and as YAML in which a sample's words stay words."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from evald.export.terminal import WIDTH, printable, short

MARK = "CHECK"

_PLAIN = re.compile(r"[A-Za-z_$/][A-Za-z0-9_./$-]*")
_NOT_TEXT = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}  # in YAML 1.1 or 1.2
_MOST_LISTED = 6


class Block(list["Entry"]):
    """A map with a line for each key."""


@dataclass(frozen=True)
class Entry:
    key: str
    value: Any
    doubt: str = ""  # what the sample could not settle
    note: str = ""
    is_off: bool = False  # written as a comment, ready to be switched on


def to_yaml(block: Block) -> str:
    return "".join(f"{line}\n" for line in _lines(block, ""))


def doubts(block: Block, place: str = "") -> Iterator[tuple[str, str]]:
    for entry in block:
        if entry.doubt:
            yield place + entry.key, entry.doubt
        if isinstance(entry.value, Block):
            yield from doubts(entry.value, f"{place}{entry.key}.")


def comment(text: str, indent: str = "") -> list[str]:
    start = f"{indent}# "
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=start,
        subsequent_indent=start,
        break_on_hyphens=False,
    )


def listed(names: Iterable[str]) -> str:
    shown = [short(name, 60) for name in names]
    more = len(shown) - _MOST_LISTED
    return ", ".join(shown[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _lines(block: Block, indent: str) -> Iterator[str]:
    for entry in block:
        yield from comment(entry.note, indent)
        yield from comment(entry.doubt and f"{MARK}: {entry.doubt}", indent)
        start = indent + "# " * entry.is_off
        key, value = _quoted(entry.key), entry.value
        if isinstance(value, Block) and value:
            yield f"{start}{key}:"
            yield from _lines(value, f"{indent}  ")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield f"{start}{key}:"
            yield from (f"{start}  - {_flow(item)}" for item in value)
        elif isinstance(value, list) and value and isinstance(value[0], Block):
            yield f"{start}{key}:"
            for item in value:
                yield f"{indent}  -"
                yield from _lines(item, f"{indent}    ")
        else:
            yield f"{start}{key}: {_flow(value)}"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_quoted(key)}: {_flow(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str):  # the loader would read ${NAME} from the environment
        return _quoted(re.sub(r"\$\{\w+\}", r"$\g<0>", value))
    return json.dumps(value)


def _quoted(text: str) -> str:
    if _PLAIN.fullmatch(text) and text.lower() not in _NOT_TEXT:
        return text
    if text.isprintable() and '"' in text:
        return "'{}'".format(text.replace("'", "''"))
    return printable(json.dumps(text, ensure_ascii=False))  # Python's escapes are also YAML's
