"""What every event has: an id, a time and an arrival."""

import numpy as np

from evald.decode.columns import Rows, id_digest
from evald.decode.fields import Fields
from evald.decode.words import id_texts
from evald.records import Records
from evald.times import MINUTE, NO_TIME

CLOCK_SKEW = 10 * MINUTE
# The year 1000. Earlier times are placeholders, such as the zero of Go's and .NET's clocks.
_EARLIEST = -30_610_224_000_000_000


def fill_ids(rows: Rows, fields: Fields, records: Records, is_optional: bool) -> None:
    texts = fields.sift("id", id_texts(fields.values("id") or [None] * len(fields)), None)
    if not all(texts):
        if not is_optional:
            is_missing = np.array([text is None for text in texts])
            fields.refuse("id", is_missing, "missing_field", "is missing")
        origin, positions, arrivals = ascii(records.origin), records.positions, records.arrivals
        # The same on every reading, and unlike any real id, which has no outer space.
        texts = [
            text or f" {origin} {positions[at]} {index} {'' if arrivals is None else arrivals[at]}"
            for text, at, index in zip(
                texts, fields.scope.places, fields.scope.indexes, strict=True
            )
        ]
    rows["id"] = np.frombuffer(b"".join(map(id_digest, texts)), "V16")


def fill_times(rows: Rows, fields: Fields, records: Records, now: int) -> None:
    times = fields.times("time")
    is_stated = times != NO_TIME
    fields.refuse("time", is_stated & (times < _EARLIEST), "bad_time", "is before the year 1000")
    fields.refuse(
        "time",
        times > now + CLOCK_SKEW,
        "future_time",
        "is more than ten minutes in the future: check the sender's clock, and `time_zone`",
    )
    if records.arrivals is None:
        rows["arrival"] = times
    else:
        rows["arrival"] = np.asarray(records.arrivals, np.int64)[fields.places]
    rows["time"] = np.where(is_stated, times, rows["arrival"])
