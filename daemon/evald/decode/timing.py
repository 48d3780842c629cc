"""When an event happened, and when it arrived."""

import numpy as np

from evald.decode.columns import Rows
from evald.decode.fields import Fields, as_array
from evald.records import Records
from evald.times import DAY, MINUTE, NO_TIME

CLOCK_SKEW = 10 * MINUTE
# A later time gives way to the arrival, or it would make every correction of its label stale.
_SLOWEST_MACHINE = DAY
# The year 1000. Earlier times are placeholders, such as the zero of Go's and .NET's clocks.
_EARLIEST = -30_610_224_000_000_000


def fill_times(rows: Rows, fields: Fields, records: Records, now: int) -> None:
    times = fields.times("time")
    is_stated = times != NO_TIME
    fields.refuse("time", is_stated & (times < _EARLIEST), "bad_time", "is before the year 1000")
    if (is_future := times > now + CLOCK_SKEW).any():
        if records.timestamps is not None:
            # Where the record's own timestamp agrees, it may be this machine that is slow.
            is_future &= times - CLOCK_SKEW > as_array(records.timestamps)[fields.places]
        fields.refuse(
            "time",
            is_future,
            "future_time",
            "is more than ten minutes in the future: check the sender's clock, `time_zone` and "
            "`time_format`",
        )
        is_stated &= times < now + _SLOWEST_MACHINE
    if records.arrivals is None:
        rows["arrival"] = times
    else:
        rows["arrival"] = as_array(records.arrivals)[fields.places]
    rows["has_time"] = is_stated
    rows["time"] = np.where(is_stated, times, rows["arrival"])
