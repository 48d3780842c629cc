"""An error as bytes that sort dearest first: its rank, its record, and then the text of its id.

The rank is the cost and then the amount. Ties go by the id's digest, so where all errors cost the
same, the dearest are an even sample of them.
"""

from collections.abc import Sequence

import numpy as np

from evald.config.monitor import Monitor
from evald.join.changes import Floats, Names
from evald.summaries.pair_records import IDENTIFYING, PairRecords, costs, record_type

_RANK_BYTES = 16
KEY_BYTES = _RANK_BYTES + IDENTIFYING.itemsize  # a take-back repeats this much of its pair


class Ranking:
    def __init__(self, monitor: Monitor) -> None:
        self.dimensions = monitor.slices
        self._monitor = monitor
        self._type = record_type(monitor.slices)
        self._id_start = _RANK_BYTES + self._type.itemsize

    def entries(self, records: PairRecords, ids: Sequence[str | None] | None) -> list[bytes]:
        record = f"V{self._type.itemsize}"
        ranked = np.empty(len(records), [("cost", ">u8"), ("amount", ">u8"), ("record", record)])
        ranked["cost"] = _descending(costs(records, self._monitor))
        ranked["amount"], ranked["record"] = _descending(records["amount"]), records.view(record)
        entries: list[bytes] = ranked.view(f"V{self._id_start}").tolist()
        if ids is None:
            return entries
        return [entry + (text or "").encode() for entry, text in zip(entries, ids, strict=True)]

    def records(self, entries: Sequence[bytes]) -> PairRecords:
        packed = b"".join([entry[_RANK_BYTES : self._id_start] for entry in entries])
        return np.frombuffer(packed, self._type)

    def ids(self, entries: Sequence[bytes]) -> list[str | None]:
        return [entry[self._id_start :].decode() or None for entry in entries]


def _descending(numbers: Floats) -> Names:
    """The bits of floats rise with the positive ones and fall with the negative."""
    bits = (numbers + 0.0).view(np.uint64)  # the sum makes -0 into 0
    return np.where(numbers < 0, bits, bits ^ np.uint64(2**63 - 1))
