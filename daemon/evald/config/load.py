"""Reading the config file."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from evald.config.root import Config
from evald.errors import EvaldError

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")


def load_config(path: Path) -> Config:
    try:
        document = YAML(typ="safe", pure=True).load(path.read_bytes())
    except OSError as error:
        raise EvaldError(f"cannot read {path}: {error.strerror}") from error
    except MarkedYAMLError as error:  # its own text quotes the line, which may hold a secret
        raise EvaldError(f"{path}, {_syntax_problem(error)}") from None
    except YAMLError as error:
        raise EvaldError(f"{path} is not YAML in UTF-8: {error}") from None
    if not isinstance(document, dict):
        raise EvaldError(f"{path} holds no keys: a config needs at least `monitors`")
    try:
        return Config.model_validate(_expand(document), context={"folder": path.parent})
    except ValidationError as error:
        raise EvaldError(f"{path} is not a valid config:\n{_explain(error)}") from None


def _syntax_problem(error: MarkedYAMLError) -> str:
    mark = error.context_mark if error.context == "while scanning a simple key" else None
    hint = "; indent with spaces" if r"'\t'" in error.problem else ""
    return f"line {(mark or error.problem_mark).line + 1}: {error.problem}{hint}"


def _expand(node: Any) -> Any:
    """Variables are read after parsing, so that a value can never change the structure."""
    if isinstance(node, dict):
        return {key: _expand(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_expand(item) for item in node]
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
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"])) or "top level"
        unknown = problem["type"] == "extra_forbidden"
        message = "unknown key" if unknown else problem["msg"].removeprefix("Value error, ")
        lines.append(f"  {place}: {message}")
    return "\n".join(lines)
