"""A config as keys with comments, and as YAML in which a sample's words stay words."""

import io
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from evald.export.terminal import WIDTH, printable, short

MARK = "CHECK"

_FLAGS_IN_YAML_1_1 = {"yes", "no", "on", "off", "y", "n"}  # which editors and linters still read


class DraftBlock(list["DraftEntry"]):
    """A map with a line for each key."""


@dataclass(frozen=True)
class DraftEntry:
    key: str
    value: Any
    doubt: str = ""  # what the sample could not settle
    is_off: bool = False  # written as a comment, ready to be switched on


class _Null:
    """Is written as `null`, where ruamel would leave a blank for None."""


def to_yaml(block: DraftBlock) -> str:
    return "".join(f"{line}\n" for line in _lines(block, ""))


def doubts(block: DraftBlock, place: str = "") -> Iterator[tuple[str, str]]:
    for entry in block:
        if entry.doubt:
            yield place + entry.key, entry.doubt
        if isinstance(entry.value, DraftBlock):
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


def listed(names: Iterable[str], most: int = 6) -> str:
    shown = [short(name, 60) for name in names]
    more = len(shown) - most
    return ", ".join(shown[:most]) + (f" and {more} more" if more > 0 else "")


def _lines(block: DraftBlock, indent: str) -> Iterator[str]:
    """Key by key, because ruamel cannot wrap a comment or write a key as one."""
    for entry in block:
        yield from comment(entry.doubt and f"{MARK}: {entry.doubt}", indent)
        start, value = indent + "# " * entry.is_off, entry.value
        if not (
            isinstance(value, list) and value and isinstance(value[0], DraftEntry | DraftBlock)
        ):
            yield from (start + line for line in _dumped(entry.key, value))
            continue
        yield from (start + line.removesuffix(" []") for line in _dumped(entry.key, []))
        if isinstance(value, DraftBlock):
            yield from _lines(value, f"{indent}  ")
        else:
            for item in value:
                yield f"{indent}  -"
                yield from _lines(item, f"{indent}    ")


def _dumped(key: str, value: Any) -> list[str]:
    """On one line, but for a list of maps, which has one for each."""
    styled = _styled(value)
    if isinstance(value, list) and value and isinstance(value[0], dict):
        styled.fa.set_block_style()
    yaml, text = YAML(), io.StringIO()
    yaml.width = sys.maxsize
    yaml.indent(sequence=4, offset=2)
    yaml.representer.add_representer(_Null, SafeRepresenter.represent_none)
    yaml.dump({_quoted_if_needed(key): styled}, text)
    # What is left unprintable is inside double quotes, where Python's escapes are also YAML's.
    return [printable(line) for line in text.getvalue().split("\n")[:-1]]


def _styled(value: Any) -> Any:
    if isinstance(value, str):  # the loader would read ${NAME} from the environment
        return _quoted_if_needed(re.sub(r"\$\{\w+\}", r"$\g<0>", value))
    if not isinstance(value, dict | list):
        return _Null() if value is None else value
    styled = (
        CommentedMap({_quoted_if_needed(key): _styled(item) for key, item in value.items()})
        if isinstance(value, dict)
        else CommentedSeq(map(_styled, value))
    )
    styled.fa.set_flow_style()
    return styled


def _quoted_if_needed(text: str) -> str:
    """Beyond what ruamel quotes by itself."""
    is_plain = text.isprintable() and text.lower() not in _FLAGS_IN_YAML_1_1
    return text if is_plain and not text.startswith(("?", ":")) else DoubleQuotedScalarString(text)
