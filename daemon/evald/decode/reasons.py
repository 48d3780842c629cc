"""Why a record is rejected. A reason is a metric's label, so the set is small and fixed."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

Reason = Literal[
    "malformed",
    "too_large",
    "unknown_schema",
    "missing_field",
    "wrong_type",
    "out_of_range",
    "unknown_label",
    "bad_time",
    "future_time",
]
REASONS: tuple[Reason, ...] = get_args(Reason)


@dataclass(frozen=True, slots=True)
class Fault:
    """Stands in a column where a value could not be had, so that its neighbours go on."""

    reason: Reason
    problem: str
    is_of_message: bool = False  # then no one field is to blame

    def cause(self, subject: str) -> str:
        return f"{'the message' if self.is_of_message else subject} {self.problem}"


def wrong_type(value: Any, wanted: str) -> Fault:
    """A value that is already a fault stays the fault that it is."""
    if isinstance(value, Fault):
        return value
    return Fault("wrong_type", f"is {kind_of(value)}, not {wanted}")


def kind_of(value: Any) -> str:
    """Describes a value without quoting it: it may be personal."""
    kinds = {
        type(None): "null",
        bool: "a boolean",
        int: "a number",
        float: "a number",
        str: "text",
        list: "a list",
        dict: "an object",
    }
    return kinds.get(type(value), f"of type {type(value).__name__}")
