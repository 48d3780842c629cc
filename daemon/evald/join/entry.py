"""The rules of the join, for one id.

An entry is the rows of the id's held predictions, oldest first, then the outcome that stands, if
any. While both sides are there every prediction is paired with that outcome, so a take-back needs
nothing but the entry: it repeats the same two rows.
"""

from evald import limits
from evald.decode.columns import NO_LABEL
from evald.join.changes import Journal
from evald.join.rows import ARRIVAL, NO_OUTCOME, SERVED, VERSION, Outcome
from evald.times import NO_TIME


class Entry:
    __slots__ = ("_journal", "_outcome", "_predictions")

    def __init__(self, stored: bytes, row_size: int, journal: Journal) -> None:
        end = len(stored) - len(stored) % row_size  # an outcome is shorter than a prediction
        self._predictions = [stored[start : start + row_size] for start in range(0, end, row_size)]
        self._outcome = stored[end:]
        self._journal = journal

    def pack(self) -> bytes | None:
        return b"".join(self._predictions) + self._outcome or None

    def predict(self, row: bytes) -> None:
        if any(held[VERSION] == row[VERSION] for held in self._predictions):
            return self._journal.dismiss("predictions", "duplicate")
        if len(self._predictions) == limits.VERSIONS_OF_ONE_ID:
            return self._journal.dismiss("predictions", "too_many_versions")
        if self._predictions:
            row = self._agree_on_served(row)
        self._predictions.append(row)
        self._journal.predicted.append(row)
        if self._outcome:
            self._end_wait(Outcome.unpack(self._outcome), "paired")
            self._journal.pair(row, self._outcome)
        return None

    def label(self, row: bytes) -> None:
        new = Outcome.unpack(row)
        if not self._outcome:
            return self._let_stand(new, "paired")
        old = Outcome.unpack(self._outcome)
        if new.claim == old.claim:
            self._outcome = old._replace(time=max(old.time, new.time)).pack()
            return self._journal.dismiss("outcomes", "duplicate")
        if new.time < old.time:
            return self._journal.dismiss("outcomes", "stale")
        self._end_wait(old, "superseded")
        for prediction in self._predictions:
            self._journal.take_back(prediction, self._outcome)
        return self._let_stand(new, "correction")

    def amend(self, row: bytes) -> None:
        """An appeal: it changes a label that is there, keeps its weight, and makes no pair."""
        old, new = Outcome.unpack(self._outcome or NO_OUTCOME), Outcome.unpack(row)
        if old.label == NO_LABEL or not (self._predictions or old.waiting):
            return self._journal.dismiss("outcomes", "ignored")
        if not new.has_amount:
            new = new._replace(has_amount=old.has_amount, amount=old.amount)
        return self.label(new._replace(weight=old.weight).pack())

    def expire(self, horizon: int) -> None:
        """Lets go of what arrived by the horizon. An outcome stays while it labels anything."""
        kept = []
        for row in self._predictions:
            if NO_TIME < int.from_bytes(row[ARRIVAL], "little", signed=True) <= horizon:
                self._journal.expire(row, self._outcome or NO_OUTCOME)
            else:
                kept.append(row)
        self._predictions = kept
        if self._outcome and not kept:
            outcome = Outcome.unpack(self._outcome)
            if NO_TIME < outcome.arrival <= horizon:
                self._outcome = b""
                if outcome.waiting:
                    self._journal.count("outcomes", "unmatched")

    def _let_stand(self, outcome: Outcome, fate: str) -> None:
        self._outcome = outcome._replace(waiting=not self._predictions).pack()
        if self._predictions:
            self._journal.count("outcomes", fate)
        else:
            self._journal.orphan(outcome.arrival, 1)
        for prediction in self._predictions:
            self._journal.pair(prediction, self._outcome)

    def _end_wait(self, outcome: Outcome, fate: str) -> None:
        if outcome.waiting:
            self._outcome = outcome._replace(waiting=False).pack()
            self._journal.count("outcomes", fate)
            self._journal.orphan(outcome.arrival, -1)

    def _agree_on_served(self, row: bytes) -> bytes:
        """Every version learns what was really done with the id, whichever of them came first."""
        known, told = self._predictions[0][SERVED], row[SERVED]
        if told[0] <= known[0]:
            return _with_served(row, known)
        for index, before in enumerate(self._predictions):
            self._predictions[index] = after = _with_served(before, told)
            if self._outcome:
                self._journal.take_back(before, self._outcome)
                self._journal.pair(after, self._outcome)
        return row


def _with_served(row: bytes, served: bytes) -> bytes:
    return row[: SERVED.start] + served + row[SERVED.stop :]
