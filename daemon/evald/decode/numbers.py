"""Numbers and flags, validated by pydantic a column at a time."""

from decimal import Decimal
from types import NoneType
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from evald import limits
from evald.config.labels import label_key
from evald.decode.reasons import Fault, Reason, wrong_type

_DECIMAL_BYTES = 64
_DECIMAL_PLACES = 150


class Rule:
    """Text is read too, since every cell of a table is text."""

    def __init__(self, annotation: Any, kinds: set[type], wanted: str) -> None:
        self._validate = TypeAdapter(list[annotation | None]).validator.validate_python
        self._kinds = kinds | {NoneType}
        self._wanted = wanted

    def apply(self, values: list[Any]) -> tuple[list[Any], dict[int, Fault]]:
        """The values, with None for those that are absent or at fault, and the faults by row."""
        faults: dict[int, Fault] = {}
        kinds = set(map(type, values))
        is_short_text = kinds == {str} and max(map(len, values)) <= limits.LABEL_LENGTH
        if not (kinds <= self._kinds or is_short_text):
            faults = {r: fault for r, value in enumerate(values) if (fault := self._screen(value))}
        try:
            return self._validate(_without(values, faults)), faults
        except ValidationError as error:
            for problem in error.errors(include_url=False, include_input=False):
                is_unreadable = problem["type"].endswith(("_parsing", "_type", "_unicode"))
                reason: Reason = "wrong_type" if is_unreadable else "out_of_range"
                faults[int(problem["loc"][0])] = Fault(reason, f"is not {self._wanted}")
        return self._validate(_without(values, faults)), faults

    def _screen(self, value: Any) -> Fault | None:
        if type(value) is str:
            is_long = len(value) > limits.LABEL_LENGTH
            return Fault("too_large", f"is too long to be {self._wanted}") if is_long else None
        return None if type(value) in self._kinds else wrong_type(value, self._wanted)


def _without(values: list[Any], faults: dict[int, Fault]) -> list[Any]:
    return [None if row in faults else v for row, v in enumerate(values)] if faults else values


def _number(wanted: str, least: float | None = None, greatest: float | None = None) -> Rule:
    annotation = Annotated[float, Field(ge=least, le=greatest, allow_inf_nan=False)]
    kinds = {int, float, Decimal}  # left to itself, pydantic reads true as 1
    return Rule(annotation, kinds, wanted)


def _plain_flag(value: Any) -> Any:
    return label_key(value) if isinstance(value, str) else value  # a table may say 1.0 or TRUE


RAW_SCORE = _number("a finite number")
PROBABILITY = _number("a probability from 0 to 1", 0, 1)
WEIGHT = _number(
    f"a number from {limits.LEAST_WEIGHT:g} to {limits.GREATEST_WEIGHT:g}",
    limits.LEAST_WEIGHT,
    limits.GREATEST_WEIGHT,
)
AMOUNT = _number(
    f"a number within ±{limits.GREATEST_AMOUNT:g}", -limits.GREATEST_AMOUNT, limits.GREATEST_AMOUNT
)
FLAG = Rule(Annotated[bool, BeforeValidator(_plain_flag)], {bool, int, float}, "true or false")


def scaled_decimal(unscaled: bytes, scale: int) -> Decimal:
    """As Avro and Kafka Connect send one: a big-endian integer, and a scale."""
    if abs(scale) > _DECIMAL_PLACES or not 0 < len(unscaled) <= _DECIMAL_BYTES:
        raise ValueError
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")
