"""The spelling of a path, such as `result.p`, `$headers.ce-id` or `body.json().scores[0]`."""

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

ROW, MESSAGE, TEXT, KEY, HEADERS = ROOTS = ("$row", "$message", "$text", "$key", "$headers")
OPENERS = ("json", "csv", "base64", "tensor", "decimal", "connect", "response", "answer", "lower")

_STEP = re.compile(
    r"""
      \.(?P<opener>\w+)\((?P<argument>[0-9]{0,2})\)(?=$|[.\[])
    | \.(?P<key>[^.\[\]]+)
    | \[(?P<quote>["'])(?P<quoted>.*?)(?P=quote)\]
    | \[(?P<index>-?[0-9]{1,9})\]
    | \[(?P<name>[^=\[\]]+)=(?P<value>[^\[\]]+)\]
    | \[\$n\]
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Open:
    opener: str
    arguments: tuple[int, ...]


@dataclass(frozen=True)
class Having:
    """The first object of a list whose `key` has this value."""

    key: str
    value: str


@dataclass(frozen=True)
class RowIndex:
    """The item of a list that stands where this row stands in its own."""


Step = str | int | Open | Having | RowIndex


class Path(NamedTuple):
    root: str
    steps: tuple[Step, ...] = ()

    @property
    def parent(self) -> "Path":
        return Path(self.root, self.steps[:-1])

    @property
    def varies_by_row(self) -> bool:
        return self.root == ROW or RowIndex() in self.steps


@cache
def parse_path(text: str) -> Path:
    if named := re.match(r"\$\w*", text):
        root, rest = named[0], text[named.end() :]
    else:
        root, rest = ROW, text if text.startswith("[") else f".{text}"
    matches = list(_STEP.finditer(rest))
    if root not in ROOTS or "".join(match[0] for match in matches) != rest:
        raise ValueError(
            f"{text!r} is not a path. A path reads like a.b[0] and may start with "
            f"{', '.join(ROOTS)}; a key of that very name is written {path_to_key(text)}"
        )
    steps = [_step(match) for match in matches]
    if root == HEADERS and steps and isinstance(steps[0], str):
        steps[0] = header_key(steps[0])
    return Path(root, tuple(steps))


def path_to_key(key: str) -> str:
    """The path to a key or column of this name, whatever characters it has."""
    if re.fullmatch(r"\w[\w -]*", key):
        return key
    return f"['{key}']" if '"' in key else f'["{key}"]'


def header_key(name: str) -> str:
    """CloudEvents spells one header `ce-id` over HTTP and `ce_id` over Kafka."""
    return name.lower().replace("_", "-")


def _step(match: re.Match[str]) -> Step:
    if opener := match["opener"]:
        arguments = (int(match["argument"]),) if match["argument"] else ()
        if opener == "decimal" or (opener in OPENERS and not arguments):
            return Open(opener, arguments)
        if arguments:
            return match[0][1:]  # a name such as p(1)
        raise ValueError(f"{opener}() is not one of {'(), '.join(OPENERS)}()")
    if match["index"]:
        return int(match["index"])
    if match["name"]:
        return Having(match["name"].strip(), match["value"].strip().strip("\"'"))
    if match["quote"]:
        return match["quoted"]
    return match["key"] or RowIndex()
