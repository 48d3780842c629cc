"""Times that are not plain ISO 8601, yet can be read in one way only.

dateutil reads the date and the clock. The zone is taken off first, since dateutil drops a name that
it does not know, reads `GMT+1` as an hour west, and lets this machine's zone decide.
"""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from evald.decode.reasons import Fault

_ZONE = re.compile(
    r"""
    (?P<before>.*?[0-9]:[0-9]{2}(:[0-9]{2}([.,][0-9]+)?)?(\s?[AP]M\b)?)
    \s*((GMT|UTC)?(?P<sign>[+-])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-5][0-9])?|(?P<utc>Z\b))?
    \s*(\[(?P<bracketed>[\w/+-]+)\]|\((?P<remark>[\w ]+)\)|(?P<name>[A-Z][\w/+-]*))?
    (?P<year>\s[0-9]{4})?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})(?=$|[ T,])")
_MONTH = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_YEAR = re.compile(r"(?<![0-9:])[12][0-9]{3}(?![0-9])")
_SAS_COLON = re.compile(r"(?<=[A-Za-z/][0-9]{4}):")
_CLOCK = re.compile(r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.,][0-9]+)?)?")
# Hours east of UTC. CST, IST, BST and others each stand for several zones.
_ABBREVIATIONS = {
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "JST": 9,
    "AEST": 10,
    "AEDT": 11,
    "EST": -5,
    "EDT": -4,
    "MDT": -6,
    "PDT": -7,
}
_UNKNOWN_ZONE = Fault(
    "bad_time",
    "names a zone that is unknown, or ambiguous as CST is: set `time_zone` to the one it means",
)


def read_written(text: str, zone: tzinfo) -> datetime | Fault:
    """`zone` is for a time that names none. Raises ValueError if the text is not a whole date."""
    parts = _ZONE.fullmatch(text)
    if parts is None:
        if ":" in text:
            raise ValueError
        return _local(text).replace(tzinfo=zone)
    moment = _local(parts["before"] + (parts["year"] or ""))
    if parts["sign"] or parts["utc"]:  # an offset is exact, whatever name follows it
        offset = timedelta(hours=int(parts["hours"] or 0), minutes=int(parts["minutes"] or 0))
        return moment.replace(tzinfo=timezone(-offset if parts["sign"] == "-" else offset))
    name = parts["bracketed"] or parts["remark"] or parts["name"]
    return _in_zone(moment, name, zone) if name else moment.replace(tzinfo=zone)


def _local(text: str) -> datetime:
    if date := _YEAR_FIRST.match(text):
        text = f"{date[1]}-{date[3]:0>2}-{date[4]:0>2}{text[date.end() :]}"
    try:
        return datetime.fromisoformat(text)  # a hundred times quicker
    except ValueError:
        text = _SAS_COLON.sub(" ", text)
    numbers = re.findall("[0-9]+", _CLOCK.sub("", text))
    # dateutil would fill in a missing day or year, and guess which of two small numbers is which.
    if not (len(numbers) == 3 if date else len(numbers) == 2 and _MONTH.search(text)):
        raise ValueError
    from dateutil.parser import parse  # most feeds never need it

    first, second = (parse(text, default=datetime(2000, n, n), tzinfos=_no_zone) for n in (1, 3))
    if first != second or str(first.year) not in _YEAR.findall(text):
        raise ValueError
    return first


def _no_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name is not None or offset is not None:
        raise ValueError
    return None


def _in_zone(moment: datetime, name: str, usual: tzinfo) -> datetime | Fault:
    for fold in (0, 1):  # the name tells the two halves of a repeated hour apart
        if (local := moment.replace(tzinfo=usual, fold=fold)).tzname() == name:
            return local
    if (hours := _ABBREVIATIONS.get(name.upper())) is not None:
        return moment.replace(tzinfo=UTC) - timedelta(hours=hours)
    try:
        return moment.replace(tzinfo=ZoneInfo(name)) if "/" in name else _UNKNOWN_ZONE
    except (KeyError, OSError, ValueError):
        return _UNKNOWN_ZONE
