"""Where periods begin and end: at multiples of a duration, or by a time zone's calendar."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal, Self

import numpy as np

from evald.errors import EvaldError
from evald.join.changes import Ints
from evald.times import DAY, HOUR, MINUTE, format_duration, format_instant, parse_duration

Every = int | Literal["day", "week", "month"]

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_FIRST_MONDAY = 4 * DAY
_LENGTHS = {"day": DAY, "week": 7 * DAY, "month": 30 * DAY}
_ROUND: tuple[Every, ...] = (
    *(minutes * MINUTE for minutes in (1, 2, 5, 10, 30)),
    *(hours * HOUR for hours in (1, 2, 6)),
    "day",
    "week",
)
_PERIODS_OF_A_CHART = 100


class PeriodError(EvaldError):
    """The periods that were asked for cannot be given."""


@dataclass(frozen=True)
class Calendar:
    every: Every
    zone: tzinfo = UTC

    @classmethod
    def fitting(cls, span: int, zone: tzinfo, most: int = _PERIODS_OF_A_CHART) -> Self:
        """The shortest round periods of which a chart can show this span."""
        calendars = (cls(every, zone) for every in _ROUND)
        fits = (each for each in calendars if span <= most * each.length)
        return next(fits, cls("month", zone))

    @property
    def length(self) -> int:
        """Of a typical period."""
        return self.every if isinstance(self.every, int) else _LENGTHS[self.every]

    def __str__(self) -> str:
        return format_duration(self.every) if isinstance(self.every, int) else self.every

    def edges(self, first: int, last: int, most: int) -> Ints:
        """Those of the periods from the one that holds `first` to the one that holds `last`."""
        if (count := (last - first) // self.length + 1) > most:
            raise PeriodError(
                f"every {self} makes {count:,} periods from {format_instant(first)} to "
                f"{format_instant(last)}, and the limit is {most:,}: "
                "take longer periods or a shorter span"
            )
        try:
            edges = self._around(first, last)
        except OverflowError:
            raise PeriodError(f"periods of {self} would pass the years 1 to 9999") from None
        before, after = edges.searchsorted([first, last], "right")
        return edges[before - 1 : after + 1]

    def _around(self, first: int, last: int) -> Ints:
        length = self.length
        if length <= HOUR or length % HOUR:  # these keep their length when the clocks change
            origin = -self._offset(last) % HOUR
            return _multiples(length, origin, first, last)
        first, last = first - DAY, last + DAY  # no zone is further from UTC
        if self.every == "month":
            low, high = np.array([first, last], "datetime64[us]").astype("datetime64[M]")
            on_the_wall = np.arange(low, high + 2).astype("datetime64[us]").astype(np.int64)
        else:
            on_the_wall = _multiples(length, _FIRST_MONDAY * (self.every == "week"), first, last)
        moments = (_EPOCH + reading * _MICROSECOND for reading in on_the_wall.tolist())
        return np.unique([instant_of(moment, self.zone) for moment in moments])

    def _offset(self, instant: int) -> int:
        return (moment_of(instant, self.zone).utcoffset() or timedelta()) // _MICROSECOND


def parse_every(text: str) -> Every:
    if text in ("day", "week", "month"):
        return text  # type: ignore[return-value]
    try:
        length = parse_duration(text)
    except ValueError as error:
        raise ValueError(f"{error}, nor day, week or month") from None
    if not length:
        raise ValueError("a period must be longer than 0")
    return length


def instant_of(moment: datetime, zone: tzinfo) -> int:
    """The zone is for a moment that has none."""
    aware = moment.replace(tzinfo=moment.tzinfo or zone)
    return (aware - _EPOCH.replace(tzinfo=UTC)) // _MICROSECOND


def moment_of(instant: int, zone: tzinfo) -> datetime:
    return (_EPOCH.replace(tzinfo=UTC) + instant * _MICROSECOND).astimezone(zone)


def _multiples(length: int, origin: int, first: int, last: int) -> Ints:
    return origin + length * np.arange((first - origin) // length, (last - origin) // length + 2)
