"""One step along a path, for a whole column. What is absent stays absent, and a fault a fault."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

from evald.config.paths import Having, Open, RowIndex, Step
from evald.decode.openers import open_value
from evald.decode.reasons import Fault, kind_of


def take_step(values: Sequence[Any], step: Step, row_indexes: Sequence[int]) -> list[Any]:
    if isinstance(step, str):
        try:
            return list(map(dict.get, values, repeat(step)))
        except TypeError:
            pass  # not all are objects
    if isinstance(step, RowIndex):
        return list(map(_take, values, row_indexes))
    return list(map(_take, values, repeat(step)))


def _take(value: Any, step: str | int | Open | Having) -> Any:
    if value is None or isinstance(value, Fault):
        return value
    match step:
        case Open(opener, arguments):
            return None if value == "" else open_value(opener, value, *arguments)
        case str() if isinstance(value, Mapping):
            return value.get(step)
        case int() if isinstance(value, list):
            return value[step] if -len(value) <= step < len(value) else None
        case Having(key, wanted) if isinstance(value, list):
            objects = (item for item in value if isinstance(item, dict))
            return next((item for item in objects if str(item.get(key)) == wanted), None)
    needed = "an object" if isinstance(step, str) else "a list"
    return Fault("wrong_type", f"leads through {kind_of(value)} where it needs {needed}")
