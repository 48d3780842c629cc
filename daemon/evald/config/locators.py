"""How the config says where a value is found, and which records are wanted."""

from collections.abc import Iterator
from datetime import date, datetime
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from evald.config.base import Name, Section, as_list
from evald.config.paths import Path, parse_path


def _checked(text: str) -> str:
    parse_path(text)
    return text


PathText = Annotated[str, AfterValidator(_checked)]
Values = Annotated[
    list[Name | None],
    Field(min_length=1),
    BeforeValidator(as_list, json_schema_input_type=Name | None | list[Name | None]),
]


class Not(Section):
    """Holds for every value but these."""

    model_config = ConfigDict(serialize_by_alias=True)

    values: Values = Field(alias="not")
    """One value or several. `null` stands for an absent value."""


Conditions = dict[PathText, Values | Not]


class Choice(Section):
    """One place to look for a value."""

    path: PathText | None = None
    """Such as `result.p`, `scores[0]`, `$key` or `$headers.ce-id`."""
    value: bool | int | float | str | datetime | date | None = None
    """A constant, in place of a path."""
    parts: list[PathText] | None = Field(None, min_length=2)
    """For an `id` that is made of several fields: their paths, in one order on every source."""
    when: Conditions = {}
    """Look here only if each of these paths has one of the given values."""
    numbered: bool = False
    """In a message of several rows, add `#0`, `#1` and so on, so that each has its own id."""

    @property
    def paths(self) -> list[str]:
        return self.parts or ([] if self.path is None else [self.path])

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(given is not None for given in (self.path, self.value, self.parts)) != 1:
            raise ValueError("give either `path` or `value`, or for an id `parts`")
        return self


def _as_choices(value: Any) -> Any:
    return [{"path": item} if isinstance(item, str) else item for item in as_list(value)]


# The first choice that finds a value stands.
Locator = Annotated[
    list[Choice],
    Field(min_length=1),
    BeforeValidator(_as_choices, json_schema_input_type=str | Choice | list[str | Choice]),
]


def _shape(value: Any) -> str:
    by_class = isinstance(value, dict) and len(value.keys() - Choice.model_fields.keys()) > 1
    return "by class" if by_class else "choices"


# Only `probabilities` may be a map from class to locator.
FieldLocator = Annotated[
    Annotated[Locator, Tag("choices")] | Annotated[dict[Name, Locator], Tag("by class")],
    Discriminator(_shape),
]


def choices_of(locator: list[Choice] | dict[str, list[Choice]] | None) -> list[Choice]:
    if isinstance(locator, dict):
        return [choice for choices in locator.values() for choice in choices]
    return locator or []


def paths_of(locator: list[Choice]) -> Iterator[Path]:
    for choice in locator:
        yield from map(parse_path, [*choice.when, *choice.paths])
