"""Times as producers spell them, read as microseconds since 1970."""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from evald import limits
from evald.events.reasons import Fault, wrong_type
from evald.times import MILLISECOND, NO_TIME, SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Below 1e11 a number is seconds, which reach the year 5138; each unit after has 1,000 times more.
_SECONDS_END, _MILLISECONDS_END, _MICROSECONDS_END, _NANOSECONDS_END = 1e11, 1e14, 1e17, 1e20

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]*)?([eE]\+?[0-9]{1,2})?")
_DAY_OR_MONTH_FIRST = re.compile(r"[0-9]{1,2}([-/.])[0-9]{1,2}\1[0-9]{2}")
_DATE_IN_DIGITS = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])")

_UNREADABLE = Fault("bad_time", "is not ISO 8601 or an epoch number: set `time_format`")
_AMBIGUOUS = Fault(
    "bad_time",
    "is ambiguous: in a date like 03-04-2024 the day or the month may come first. "
    "Set `time_format`, such as %d-%m-%Y",
)
_DATE_OR_EPOCH = Fault(
    "bad_time",
    "is ambiguous: its digits may be a date or an epoch number. "
    "Set `time_format`, such as %Y%m%d%H%M%S",
)


class TimeReader:
    def __init__(self, pattern: str | None, zone: tzinfo | None) -> None:
        self._pattern = pattern
        self._zone = zone or UTC

    def read_all(self, values: list[Any]) -> list[int | Fault]:
        return list(map(self.read, values))

    def read(self, value: Any) -> int | Fault:
        """NO_TIME where there is none."""
        kind = type(value)
        try:
            if kind is str and len(value) > limits.LABEL_LENGTH:
                return _UNREADABLE
            if self._pattern is not None and kind in (str, int):
                return self._by_pattern(str(value), self._pattern)
            if kind is str:
                return self._from_text(value)
            if kind is int or kind is float or kind is Decimal:
                return self._from_number(value)
        except (ValueError, ArithmeticError):
            return _UNREADABLE
        if isinstance(value, datetime):
            return self._from_moment(value)
        if isinstance(value, date):
            return self._from_moment(datetime(value.year, value.month, value.day))
        return NO_TIME if value is None else wrong_type(value, "a time")

    def _by_pattern(self, text: str, pattern: str) -> int | Fault:
        try:
            return self._from_moment(datetime.strptime(text.strip(), pattern))
        except ValueError:
            return Fault("bad_time", f"does not match `time_format` {pattern}")

    def _from_text(self, text: str) -> int | Fault:
        if text[4:5] == "-":  # the usual spelling, which no number has
            try:
                return self._from_moment(datetime.fromisoformat(text))
            except ValueError:
                pass
        text = text.strip().upper()
        if _NUMBER.fullmatch(text):
            return self._from_number(int(text) if text.isdecimal() else float(text))
        if _DAY_OR_MONTH_FIRST.match(text):
            return _AMBIGUOUS
        return self._from_moment(datetime.fromisoformat(text))

    def _from_number(self, number: float) -> int | Fault:
        # As epoch numbers, 20250101 and 202501011200 would pass for times in the 1970s.
        if 19e6 <= number < 21e6 or 19e10 <= number < 21e10 or 19e12 <= number < 21e12:
            digits = str(int(number))
            if _DATE_IN_DIGITS.fullmatch(digits):
                return self._from_moment(datetime.fromisoformat(digits))
            if _DATE_IN_DIGITS.match(digits):
                return _DATE_OR_EPOCH
        size = abs(number)
        if size < _SECONDS_END:
            return round(number * SECOND)
        if size < _MILLISECONDS_END:
            return round(number * MILLISECOND)
        if size < _MICROSECONDS_END:
            return round(number)
        return int(number) // 1000 if size < _NANOSECONDS_END else _UNREADABLE

    def _from_moment(self, moment: datetime) -> int:
        if moment.tzinfo is None:
            moment = datetime.combine(moment, moment.time(), self._zone)  # quicker than replace()
        return (moment - _EPOCH) // _MICROSECOND
