"""The label values that come from events, capped in number.

A name is given a code when it is admitted, and a code is never given again. At the cap the longest
idle name makes way, unless even that one is in use: then the newcomer is pooled. Whatever belongs
to a code that has gone is pooled too, so totals stay whole.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray

from evald.state.shelf import Shelf

POOL = 0
POOL_NAME = "(other)"


@dataclass
class _Member:
    code: int
    name: str
    last_seen: int


class Roster:
    def __init__(self, shelf: Shelf, cap: int, least_idle: int) -> None:
        self._shelf = shelf
        self._cap = cap
        self._least_idle = least_idle
        self._last_code: int = shelf.get("last_code", POOL)
        self._members = {digest: _Member(*row) for digest, row in shelf.get("members", {}).items()}
        self.names: dict[int, str] = {}  # by code, the pool included
        self._list_names()

    def admit(
        self, digests: NDArray[np.uint64], arrivals: NDArray[np.int64], names: Mapping[int, str]
    ) -> NDArray[np.int64]:
        """The code of each row. Rows are in order of arrival."""
        distinct, which = np.unique(digests, return_inverse=True)
        members = [self._members.get(digest) for digest in distinct.tolist()]
        known = [member for member in members if member is not None]
        if len(known) < len(members):
            return self._admit_in_turn(digests.tolist(), arrivals.tolist(), names)
        latest = np.empty(len(known), np.int64)
        latest[which] = arrivals  # of repeated indexes, the last assignment stands
        for member, seen in zip(known, latest.tolist(), strict=True):
            member.last_seen = seen
        return np.array([member.code for member in known], np.int64)[which]

    def current(self, codes: NDArray[np.integer]) -> NDArray[np.int64]:
        """The codes, with those that have gone replaced by the pool's."""
        return np.where(np.isin(codes, list(self.names)), codes, POOL).astype(np.int64)

    def name(self, code: int) -> str:
        return self.names.get(code, POOL_NAME)

    def save(self) -> None:
        self._shelf.put("last_code", self._last_code)
        self._shelf.put("members", {digest: astuple(m) for digest, m in self._members.items()})

    def _admit_in_turn(
        self, digests: list[int], arrivals: list[int], names: Mapping[int, str]
    ) -> NDArray[np.int64]:
        codes = []
        full_until = arrivals[0]  # spares a flood of new names a search for each
        for digest, now in zip(digests, arrivals, strict=True):
            member = self._members.get(digest)
            if member is None and now >= full_until and names[digest] != POOL_NAME:
                full_until = self._make_room(now)
                if len(self._members) < self._cap:
                    self._last_code += 1
                    member = self._members[digest] = _Member(self._last_code, names[digest], now)
            if member is not None:
                member.last_seen = now
            codes.append(POOL if member is None else member.code)
        self._list_names()
        return np.array(codes, np.int64)

    def _make_room(self, now: int) -> int:
        """Returns the earliest time at which there can be room."""
        if len(self._members) < self._cap:
            return now
        digest, idlest = min(self._members.items(), key=lambda item: item[1].last_seen)
        if now - idlest.last_seen >= self._least_idle:
            del self._members[digest]
        return idlest.last_seen + self._least_idle

    def _list_names(self) -> None:
        self.names = {POOL: POOL_NAME} | {m.code: m.name for m in self._members.values()}
