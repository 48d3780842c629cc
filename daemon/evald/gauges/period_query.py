"""Which periods of the history are wanted, and how that is said in text."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Self, TypeVar
from zoneinfo import ZoneInfo

from evald.gauges.calendar import Every, PeriodError, instant_of, parse_every
from evald.summaries.history.tables import Dating
from evald.times import SECOND

PARAMETERS = ("every", "by", "time_zone", "from", "to", "version", "slice")

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class PeriodQuery:
    every: Every | None = None  # None for as many as suit a chart
    by: Dating = "label"
    zone: tzinfo = UTC
    start: int | None = None
    end: int | None = None
    version: str | None = None  # None for all served predictions
    slice: str | None = None  # as `dimension:value`
    most_periods: int = 20_000

    @classmethod
    def parse(cls, texts: Mapping[str, str]) -> Self:
        def read(name: str, parse: Callable[[str], _Value]) -> _Value | None:
            try:
                return parse(texts[name]) if texts.get(name) else None
            except ValueError as error:
                raise PeriodError(f"`{name}`: {error}") from None

        zone = read("time_zone", parse_zone) or UTC
        start, end = (read(name, lambda text: _instant(text, zone)) for name in ("from", "to"))
        if start is not None and end is not None and start >= end:
            raise PeriodError("`from` must be before `to`")
        every, by = read("every", parse_every), read("by", _dating) or "label"
        return cls(every, by, zone, start, end, read("version", str), read("slice", str))


def parse_zone(text: str) -> tzinfo:
    try:
        return UTC if text == "UTC" else ZoneInfo(text)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{text!r} is not a time zone such as Europe/Berlin") from None


def _dating(text: str) -> Dating:
    if text not in ("label", "prediction"):
        raise ValueError(f"{text!r} is neither label nor prediction")
    return "label" if text == "label" else "prediction"


def _instant(text: str, zone: tzinfo) -> int:
    if re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?", text):  # fewer digits are a year or a date
        return round(float(text) * SECOND)
    try:
        return instant_of(datetime.fromisoformat(text), zone)
    except ValueError:
        raise ValueError(
            f"{text!r} is not a time such as 2025-03-01, 2025-03-01T09:30:00Z or 1740821400"
            + " (in an address, write + as %2B)" * (" " in text)
        ) from None
