"""Writes the tables of the manual's reference from the code. Run it with `make reference`.

A page asks for a table with two comment lines, between which the table is kept:

    [//]: # (generated: config Monitor)
    [//]: # (end)

The first word names one of `_TABLES`, and the others are its arguments.
"""

import ast
import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

import evald
from evald import cli
from evald.cluster import status
from evald.config.json_schema import config_schema
from evald.gauges import catalog
from evald.model import source
from evald.model.snapshot import Metric
from evald.service import daemon
from evald.service.web import links

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs" / "reference"
GENERATED = re.compile(r"^(\[//\]: # \(generated: (.*?)\))\n.*?^(\[//\]: # \(end\))", re.M | re.S)

Schema = dict[str, Any]


def current_files() -> dict[Path, str]:
    """Returns the text that each file of the reference should have."""
    pages = {path: path.read_text("utf-8") for path in REFERENCE.glob("*.md")}
    files = {path: GENERATED.sub(_fill, text) for path, text in pages.items()}
    return files | {REFERENCE / "config.schema.json": json.dumps(config_schema(), indent=2) + "\n"}


def _fill(block: re.Match[str]) -> str:
    opening, request, closing = block.groups()
    name, *arguments = request.split()
    return f"{opening}\n\n{_TABLES[name](*arguments)}\n\n{closing}"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def _code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


# The config

_TYPE_NAMES = {"string": "text", "boolean": "true or false", "array": "list", "object": "map"}


def _config_section(name: str) -> str:
    schema = config_schema()
    section = schema if name == "Config" else schema["$defs"][name]
    section = section.get("anyOf", [section])[-1]  # A window's short form comes first.
    required = section.get("required", [])
    rows = (
        [
            f"`{key}`",
            " or ".join(dict.fromkeys(_types(field))),
            "required" if key in required else _default(field),
            field["description"],
        ]
        for key, field in section["properties"].items()
    )
    return _table(["Key", "Value", "Default", "Meaning"], rows)


def _types(field: Schema) -> Iterator[str]:
    if "anyOf" in field:
        for alternative in field["anyOf"]:
            yield from _types(alternative)
    elif "enum" in field:
        yield from (f"`{choice}`" for choice in field["enum"])
    elif "5m" in field.get("examples", []):
        yield "duration"
    elif isinstance(kind := field.get("type", "object"), list):
        yield "name"  # A name may be written as text, a number or a boolean.
    elif kind != "null":
        yield _TYPE_NAMES.get(kind, kind)


def _default(field: Schema) -> str:
    value = field.get("default")
    if value in (None, [], {}):
        return ""
    return "`{}`".format(json.dumps(value).replace('"', ""))


# The commands


def _commands() -> str:
    program = click.Context(cli.main, info_name="evald")
    sections = []
    for name in cli.main.list_commands(program):
        command = cli.main.get_command(program, name)
        assert command is not None
        context = click.Context(command, program, name)
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        sections += [f"## `evald {name}`", f"```text\n{usage}\n```"]
        sections.append(inspect.cleandoc(command.help or "").replace("\b\n", ""))
        options = [option for option in command.params if isinstance(option, click.Option)]
        records = filter(None, (option.get_help_record(context) for option in options))
        if rows := [[f"`{flags}`", meaning] for flags, meaning in records]:
            sections.append(_table(["Option", "Meaning"], rows))
    return "\n\n".join(sections)


# The metrics


def declared_metrics() -> list[Metric]:
    """Returns every metric that evald can export, in the order of their declarations."""
    values = [
        value
        for module in (catalog, source, daemon, status, links)
        for declared in vars(module).values()
        for value in (declared.values() if isinstance(declared, dict) else [declared])
    ]
    return list({value.name: value for value in values if isinstance(value, Metric)}.values())


def _metrics(first: str, last: str) -> str:
    metrics = declared_metrics()
    names = [metric.name for metric in metrics]
    rows = (
        [f"`{metric.name}`", metric.kind, metric.unit, _code(metric.labels), metric.help]
        for metric in metrics[names.index(first) : names.index(last) + 1]
    )
    return _table(["Metric", "Type", "Unit", "Labels", "Meaning"], rows)


# The HTTP API


def _endpoints() -> str:
    """Lists each route with the first sentence of its handler's docstring.

    The source is read, and not the running server, whose wrappers hide the handlers.
    """
    modules = (ROOT / "daemon/evald/service/web").glob("*.py")
    nodes = [node for path in modules for node in ast.walk(ast.parse(path.read_bytes()))]
    owners = [node for node in nodes if isinstance(node, ast.Module | ast.ClassDef)]
    rows = []
    for owner in owners:
        for call in (node for function in _functions(owner) for node in ast.walk(function)):
            match call:
                case ast.Call(args=[ast.Constant(str(path)), handler]) if _is_route(call):
                    name = ast.unparse(handler).split(".")[-1]
                    # Two classes may have a handler of the same name, so the route's own is first.
                    functions = (f for place in [owner, *owners] for f in _functions(place))
                    docstring = ast.get_docstring(next(f for f in functions if f.name == name))
                    method = "POST" if "POST" in ast.unparse(call) else "GET"
                    sentence = re.split(r"(?<=\.)\s", docstring or "")[0]
                    rows.append([f"`{method} {path.replace(':path', '')}`", sentence])
    return _table(["Request", "What it does"], sorted(rows))


def _functions(owner: ast.Module | ast.ClassDef) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    return [node for node in owner.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]


def _is_route(call: ast.Call) -> bool:
    return ast.unparse(call.func).lower().endswith("route")


# The Python API


def _python(name: str) -> str:
    subject = getattr(evald, name)
    is_built_by_users = name != "Report"
    parts = [_signature(f"evald.{name}", subject)] if is_built_by_users else []
    parts.append(_docstring(subject))
    if inspect.isclass(subject):
        for member_name in (each for each in vars(subject) if not each.startswith("_")):
            member = getattr(subject, member_name)
            parts.append(f"### `{name}.{member_name}`")
            parts += [_signature(member_name, member)] if callable(member) else []
            parts.append(_docstring(member))
    return "\n\n".join(parts)


def _signature(name: str, function: Callable[..., Any]) -> str:
    """Returns a code block with the parameters and their defaults, but not their types."""
    parameters = [
        parameter.replace(
            annotation=parameter.empty,
            default=... if inspect.ismethod(parameter.default) else parameter.default,
        )
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    text = name + str(inspect.Signature(parameters)).replace("Ellipsis", "...")
    wrapped = click.wrap_text(text, width=100, subsequent_indent="    ")
    return f"```text\n{wrapped}\n```"


def _docstring(subject: object) -> str:
    """Returns a docstring without its doctest, and with its lines on arguments as a list."""
    text = (inspect.getdoc(subject) or "").split("\n\n>>>")[0]
    return re.sub(r"^(?=`\w+`(?:(?:,| to) `\w+`)*:)", "- ", text, flags=re.M)


_TABLES: dict[str, Callable[..., str]] = {
    "config": _config_section,
    "commands": _commands,
    "metrics": _metrics,
    "endpoints": _endpoints,
    "python": _python,
}

if __name__ == "__main__":
    for path, text in current_files().items():
        path.write_text(text, "utf-8")
