"""Gives small codes to the versions or slice values that events name, up to a fixed number.

Each name becomes the value of a Prometheus label, so their number must be capped. A name gets a
code when it is admitted, and no code is ever given twice. Names without a code share the pool,
which is shown as `(other)`.

When the table is full, a new name displaces the one with the fewest predictions, or among equals
the one that has been idle longest. If that one is still in use, the new name is pooled instead. So
a flood of junk names displaces only junk. Whatever was counted under a displaced code moves to the
pool, so totals stay complete.

Events give a name as its digest, which is a 64-bit hash. The config's `wait` is how long a
prediction waits for its label. A retraction undoes an earlier count, as when a label is corrected.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evald.model.tables import Ints
from evald.state.keyspace import Keyspace
from evald.times import DAY, NO_TIME
from metrics_core.grouping import distinct

POOL = 0
POOL_NAME = "(other)"
UNNAMED = 2**32 - 1  # In `served_by`, where 0 means "this version", this stands for the pool.

# A name is established once it has this many predictions. More give it no better claim to a code.
ESTABLISHED = 100
# A name lapses when it has been idle this long, beyond the `wait` of its last prediction.
_LAPSE_AFTER = 30 * DAY
_LAPSED_CLAIM = 2  # A lapsed name still outranks one that occurred only once.
_MAX_FORMER_MEMBERS = 1000

Digests = NDArray[np.uint64]


@dataclass
class _Member:
    code: int
    name: str
    last_arrival: int
    predictions: int
    named_since: int  # Its predictions from before this time were pooled.

    def stored(self) -> tuple[int, str, int, int, int]:
        """Returns the fields in their stored order, which is also that of the constructor."""
        return self.code, self.name, self.last_arrival, self.predictions, self.named_since


class NameTable:
    def __init__(self, keyspace: Keyspace, capacity: int, min_idle: int, wait: int | None) -> None:
        """Resumes a table in which a name can be displaced only after `min_idle` without use."""
        self._keyspace = keyspace
        self._capacity = capacity
        self._min_idle = min_idle
        self._lapse_after = _LAPSE_AFTER + (wait or 0)
        self._last_code: int = keyspace.get("last_code", POOL)
        # No name is displaced before this time, which saves a search for each name of a flood.
        self._full_until: int = keyspace.get("full_until", NO_TIME)
        stored_members = keyspace.get("members", {})
        self._members = {digest: _Member(*row) for digest, row in stored_members.items()}
        # Displaced names are remembered, because the history has their rows and gets retractions.
        self._former = [(digest, _Member(*row)) for digest, *row in keyspace.get("former", [])]
        self.names: dict[int, str] = {}  # This is keyed by code, and includes the pool.
        self._rebuild_index()

    def admit(self, digests: Digests, arrivals: Ints, names: Mapping[int, str]) -> None:
        """Counts predictions, which are in order of arrival, and admits new names where it can."""
        distinct_digests, indexes = distinct(digests)
        members = [self._members.get(digest) for digest in distinct_digests.tolist()]
        # A field with more values than the table holds has unknown names in every batch, though
        # none of them can be admitted for a long time.
        if None in members and arrivals[-1] >= self._full_until:
            self._admit_one_by_one(digests.tolist(), arrivals.tolist(), names)
            return
        last_arrivals = np.empty(len(members), np.int64)
        last_arrivals[indexes] = arrivals  # Where an index repeats, NumPy keeps the last value.
        counts = np.bincount(indexes).tolist()
        for member, arrival, count in zip(members, last_arrivals.tolist(), counts, strict=True):
            if member is not None:
                member.last_arrival = arrival
                member.predictions += count

    def codes(self, digests: Digests, arrivals: Ints) -> Ints:
        """Returns the codes of predictions that arrived at these times.

        A prediction keeps its code until its name is displaced. One that was pooled stays pooled,
        even if its name is admitted later, so a retraction always finds what it retracts.
        """
        if not self._members:
            return np.full(len(digests), POOL)
        distinct_digests, indexes = distinct(digests)
        slots = np.minimum(self._digests.searchsorted(distinct_digests), len(self._digests) - 1)
        is_member = self._digests[slots] == distinct_digests
        codes = np.where(is_member, self._codes[slots], POOL).take(indexes)
        named_since = self._named_since[slots]
        if named_since.max(initial=NO_TIME) > NO_TIME:
            codes[arrivals < named_since.take(indexes)] = POOL
        return codes

    def unless_pooled(self, digests: Digests, arrivals: Ints) -> Digests:
        """Returns the digests, with 0 for each prediction that was pooled when it arrived.

        Unlike a code, this does not change when a name is displaced, so the history uses it.
        """
        is_named = self.codes(digests, arrivals) != POOL
        if self._former and not is_named.all():
            without_code = set(np.unique(digests[~is_named]).tolist())
            for digest, member in self._former:
                if digest in without_code:
                    had_code = (member.named_since <= arrivals) & (arrivals <= member.last_arrival)
                    is_named |= (digests == digest) & had_code
        return np.asarray(digests * is_named)

    def current_texts(self) -> dict[int, str]:
        """Returns, by digest, the texts of the pool and of the names that have a code."""
        return {POOL: POOL_NAME} | {digest: member.name for digest, member in self._members.items()}

    def texts(self) -> dict[int, str]:
        """Returns `current_texts` together with the texts of displaced names."""
        members = [*self._former, *self._members.items()]
        return {POOL: POOL_NAME} | {digest: member.name for digest, member in members}

    def current(self, codes: NDArray[np.integer]) -> Ints:
        """Returns the codes, with the pool's in place of any that have been displaced."""
        return np.where(np.isin(codes, self._codes), codes, POOL).astype(np.int64)

    def name(self, code: int) -> str:
        return self.names.get(code, POOL_NAME)

    def seen_since(self, time: int) -> set[int]:
        """Returns the codes of the names that have had a prediction at or after this time."""
        return {member.code for member in self._members.values() if member.last_arrival >= time}

    def by_priority(self, since: int, favorite: str | None) -> tuple[list[int], list[int]]:
        """Returns the codes of the main names and those of the others, each with the newest first.

        When not all versions can have detailed series and score sketches, the main ones get them
        first. A main name is established and has been used since this time. The newest name is also
        one, and so is the favorite (the config's `champion`), which goes first. The pool is last.
        """

        def favorite_then_newest(member: _Member) -> tuple[bool, int]:
            return member.name != favorite, -member.code

        main, others = [], []
        for member in sorted(self._members.values(), key=favorite_then_newest):
            is_in_use = member.predictions >= ESTABLISHED and member.last_arrival >= since
            if is_in_use or member.code == self._last_code or member.name == favorite:
                main.append(member.code)
            else:
                others.append(member.code)
        return main, [*others, POOL]

    def save(self) -> None:
        former = [(digest, *member.stored()) for digest, member in self._former]
        members = {digest: member.stored() for digest, member in self._members.items()}
        # This list can be long and seldom changes, so `update` writes it only when it differs.
        self._keyspace.update("former", former)
        self._keyspace.put("last_code", self._last_code)
        self._keyspace.put("full_until", self._full_until)
        self._keyspace.put("members", members)

    def _admit_one_by_one(
        self, digests: list[int], arrivals: list[int], names: Mapping[int, str]
    ) -> None:
        """Takes predictions in order, so that batching cannot change which names get a code."""
        for digest, now in zip(digests, arrivals, strict=True):
            member = self._members.get(digest)
            if member is None and now >= self._full_until:
                member = self._try_admit(digest, names.get(digest, POOL_NAME), now)
            if member is not None:
                member.last_arrival = now
                member.predictions += 1
        self._rebuild_index()

    def _try_admit(self, digest: int, name: str, now: int) -> _Member | None:
        """Gives a name a new code, or returns None if it must be pooled."""
        if name == POOL_NAME:
            return None
        has_room = len(self._members) < self._capacity
        if not has_room and not self._try_displace(now):
            return None
        self._last_code += 1
        # A table that has room has never been full, so it has pooled none of these predictions.
        named_since = NO_TIME if has_room else now
        member = self._members[digest] = _Member(self._last_code, name, now, 0, named_since)
        return member

    def _try_displace(self, now: int) -> bool:
        """Displaces the name with the weakest claim. Returns False if that is still in use."""

        def claim(digest: int) -> tuple[int, int]:
            member = self._members[digest]
            has_lapsed = now - member.last_arrival > self._lapse_after
            max_claim = _LAPSED_CLAIM if has_lapsed else ESTABLISHED
            return min(member.predictions, max_claim), member.last_arrival

        def former_claim(entry: tuple[int, _Member]) -> int:
            return min(entry[1].predictions, ESTABLISHED)

        weakest = min(self._members, key=claim)
        self._full_until = self._members[weakest].last_arrival + self._min_idle
        if now < self._full_until:
            return False
        self._former.append((weakest, self._members.pop(weakest)))
        if len(self._former) > _MAX_FORMER_MEMBERS:
            self._former.remove(min(self._former, key=former_claim))
        return True

    def _rebuild_index(self) -> None:
        """Lays out the members in order of digest, for the binary search in `codes`."""
        members = self._members
        self.names = {POOL: POOL_NAME} | {member.code: member.name for member in members.values()}
        digests = sorted(members)
        self._digests = np.array(digests, np.uint64)
        self._codes = np.array([members[digest].code for digest in digests], np.int64)
        self._named_since = np.array([members[digest].named_since for digest in digests], np.int64)
