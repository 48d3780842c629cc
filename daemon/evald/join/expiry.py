"""The ids in order of arrival, so that expiry costs in proportion to what expires."""

import numpy as np
from numpy.typing import NDArray

from evald.decode.columns import Rows
from evald.join.intake import OUTCOME_TURNS
from evald.state.keyspace import Keyspace
from evald.times import NO_TIME

_DUE = np.dtype([("arrival", "<i8"), ("id", "V16"), ("turn", "<i8")])
NONE_DUE = np.empty(0, _DUE)


class ExpiryQueue:
    """Numbered chunks in the store. Arrivals never go back, so the oldest is always in front."""

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._front: int = keyspace.get("front", 0)
        self._dropped: int = keyspace.get("dropped", 0)  # from the front chunk
        self._end: int = keyspace.get("end", 0)
        self._read: dict[int, Rows] = {}
        self._earliest = NO_TIME  # none that is queued arrived before this

    def push(
        self, arrivals: NDArray[np.int64], ids: NDArray[np.void], turns: NDArray[np.int64]
    ) -> None:
        if len(ids):
            chunk = {"gaps": np.diff(arrivals, prepend=0), "ids": ids.tobytes()}  # gaps compress
            if (turns % OUTCOME_TURNS).any():  # only in a cluster
                chunk["turns"] = turns
            self._keyspace.put(f"{self._end:016x}", chunk)
            self._end += 1

    def peek(self, before: int, most: int) -> Rows:
        """The oldest, as far as they arrived before an instant."""
        if before <= self._earliest or self._front == self._end:
            return NONE_DUE
        self._earliest = int(self._chunk(self._front)["arrival"][self._dropped])
        parts = [NONE_DUE]
        for number in range(self._front, self._end):
            chunk = self._chunk(number)[self._dropped if number == self._front else 0 :]
            if chunk["arrival"][0] >= before or most == 0:
                break
            parts.append(chunk[: min(most, int(np.searchsorted(chunk["arrival"], before)))])
            most -= len(parts[-1])
        return np.concatenate(parts)

    def drop(self, count: int) -> None:
        self._dropped += count
        while self._dropped and self._dropped >= len(self._chunk(self._front)):
            self._dropped -= len(self._read.pop(self._front))
            self._keyspace.delete(f"{self._front:016x}")
            self._front += 1

    def save(self) -> None:
        self._keyspace.update("front", self._front)
        self._keyspace.update("dropped", self._dropped)
        self._keyspace.update("end", self._end)

    def rest(self) -> None:
        self._read.clear()

    def _chunk(self, number: int) -> Rows:
        if number not in self._read:
            stored = self._keyspace.get(f"{number:016x}")
            chunk = self._read[number] = np.empty(len(stored["gaps"]), _DUE)
            chunk["arrival"] = np.cumsum(stored["gaps"])
            chunk["id"] = np.frombuffer(stored["ids"], "V16")
            chunk["turn"] = stored.get("turns", 0)
        return self._read[number]
