"""Reading the config file."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from evald.config.base import Section
from evald.config.document import read_document
from evald.config.root import Config
from evald.errors import EvaldError

UNKNOWN = "???"  # what `evald init` writes where it has no guess

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_PROBLEMS_SHOWN = 20
_S = TypeVar("_S", bound=Section)


def load_config(path: Path) -> Config:
    return load_section(Config, path, path.parent)


def load_section(model: type[_S], path: Path, folder: Path) -> _S:
    """Paths in the file are relative to `folder`."""
    document = read_document(path)
    if not isinstance(document, dict):
        needed = next(key for key, field in model.model_fields.items() if field.is_required())
        raise EvaldError(f"{path} holds no keys: a config needs at least `{needed}`")
    try:
        return model.model_validate(_expand(document), context={"folder": folder})
    except ValidationError as error:
        raise EvaldError(f"{path} is not a valid config:\n{_explain(error)}") from None


def _expand(node: Any, place: tuple[Any, ...] = ()) -> Any:
    """Variables are read after parsing, so that a value can never change the structure."""
    if isinstance(node, dict):
        return {key: _expand(value, (*place, key)) for key, value in node.items()}
    if isinstance(node, list):
        return [_expand(item, place) for item in node]
    if node == UNKNOWN:
        raise EvaldError(f"{'.'.join(map(str, place))} still has {UNKNOWN}: fill it in")
    return _VARIABLE.sub(_look_up, node) if isinstance(node, str) else node


def _look_up(match: re.Match[str]) -> str:
    escaped, name = match.groups()
    if escaped:
        return match[0][1:]
    if name not in os.environ:
        raise EvaldError(f"the config reads ${{{name}}}, which is not set in the environment")
    return os.environ[name]


def _explain(error: ValidationError) -> str:
    lines = []
    for problem in error.errors(include_url=False)[:_PROBLEMS_SHOWN]:
        place = ".".join(map(str, problem["loc"])) or "top level"
        unknown = problem["type"] == "extra_forbidden"
        message = "unknown key" if unknown else problem["msg"].removeprefix("Value error, ")
        lines.append(f"  {place}: {message}")
    if more := error.error_count() - len(lines):
        lines.append(f"  and {more:,} more")
    return "\n".join(lines)
