"""The rules of the join, for one occasion on which an id was scored.

An occasion holds a prediction of each version, and the outcome that stands, if any. While both
sides are there every prediction is paired with that outcome, so a take-back needs nothing but the
occasion: it repeats the same two rows.
"""

from operator import attrgetter

from evald import limits
from evald.decode.columns import NO_LABEL
from evald.join.journal import Journal
from evald.join.rows import (
    JUDGED,
    NO_OUTCOME,
    SERVED,
    VERSION,
    Outcome,
    Tag,
    arrival_of,
    time_of,
)
from evald.times import NO_TIME


class Occasion:
    __slots__ = ("_heard", "_is_contested", "_journal", "_judged", "outcome", "predictions")

    def __init__(self, journal: Journal) -> None:
        self.predictions: list[bytes] = []  # oldest first
        self.outcome = b""
        self._is_contested = False
        self._judged: dict[bytes, int] = {}  # the time of each version that has gone
        self._heard: list[Outcome] = []  # in order of time; kept only where `split` may need them
        self._journal = journal

    def load(self, row: bytes) -> None:
        if row[0] < Tag.NEXT_OCCASION:
            self.predictions.append(row)
        elif row[0] == Tag.OUTCOME:
            self.outcome = row
        elif row[0] == Tag.JUDGED:
            _, version, self._judged[version] = JUDGED.unpack(row)
        elif row[0] == Tag.HEARD:
            self._heard.append(Outcome.unpack(row))
        else:
            self._is_contested = True

    def pack(self) -> bytes:
        if not (self.predictions or self.outcome):
            return b""
        return b"".join(
            [
                *self.predictions,
                self.outcome,
                *[JUDGED.pack(Tag.JUDGED, *judged) for judged in self._judged.items()],
                *[outcome.pack(Tag.HEARD) for outcome in self._heard],
                bytes([Tag.CONTESTED] * self._is_contested),
            ]
        )

    @property
    def time(self) -> int:
        """Of its earliest prediction."""
        return min([*map(time_of, self.predictions), *self._judged.values()], default=NO_TIME)

    @property
    def is_spent(self) -> bool:
        """All its predictions have gone, and only the label that judged them is left."""
        return not self.predictions and bool(self._judged)

    def has_had(self, version: bytes) -> bool:
        return version in self._judged or any(row[VERSION] == version for row in self.predictions)

    def predict(self, row: bytes) -> None:
        if len(self.predictions) == limits.VERSIONS_OF_ONE_ID:
            return self._journal.dismiss("predictions", "too_many_versions")
        if self.predictions:
            row = self._agree_on_served(row)
        self.predictions.append(row)
        self._journal.predict(row)
        if self.outcome:
            self._end_wait(Outcome.unpack(self.outcome), "paired")
            self._journal.pair(row, self.outcome)
        return None

    def contest(self) -> None:
        """A different prediction of one of its versions has come. The first stands."""
        self._is_contested = True
        self._journal.dismiss("predictions", "conflict")
        self._journal.conflict_steps.append(self._journal.step)

    def label(self, new: Outcome) -> None:
        if not self.outcome:
            return self._let_stand(new, "paired")
        old = Outcome.unpack(self.outcome)
        if new.claim == old.claim:
            self.outcome = old._replace(time=max(old.time, new.time)).pack()
            return self._journal.dismiss("outcomes", "duplicate")
        if new.time < old.time:
            return self._journal.dismiss("outcomes", "stale")
        if self._is_contested:  # it may as well be for the prediction that was dismissed
            return self._journal.dismiss("outcomes", "conflict")
        self._end_wait(old, "superseded")
        self._take_back()
        return self._let_stand(new, "correction")

    def amended(self, appeal: Outcome) -> Outcome | None:
        """An appeal changes a label that is there, keeps its weight, and makes no pair."""
        old = Outcome.unpack(self.outcome or NO_OUTCOME)
        if old.label == NO_LABEL or not (self.predictions or old.waiting):
            return None
        if not appeal.has_amount:
            appeal = appeal._replace(has_amount=old.has_amount, amount=old.amount)
        return appeal._replace(weight=old.weight)

    def remember(self, outcome: Outcome) -> None:
        if all((old.time, old.claim) != (outcome.time, outcome.claim) for old in self._heard[-1:]):
            heard = sorted([*self._heard, outcome], key=attrgetter("time"))
            self._heard = heard[-limits.OCCASIONS_OF_ONE_ID :]

    def split(self, time: int) -> "Occasion":
        """A new occasion at this time. It takes over the outcomes from then on."""
        later = Occasion(self._journal)
        later._heard = [outcome for outcome in self._heard if outcome.time >= time]
        if later._heard:
            self._take_back()
            self._heard = self._heard[: -len(later._heard)]
            later.outcome = self.outcome
            self.outcome = self._heard[-1].pack() if self._heard else b""
            for prediction in self.predictions if self.outcome else ():
                self._journal.pair(prediction, self.outcome)
        return later

    def expire(self, horizon: int, earliest: int = NO_TIME + 1) -> None:
        """Lets go of what arrived between the two. An outcome stays while it labels anything."""
        kept = []
        for row in self.predictions:
            if earliest <= arrival_of(row) <= horizon:
                self._journal.expire(row, self.outcome or NO_OUTCOME)
                if self.outcome:
                    self._judged[row[VERSION]] = time_of(row)
            else:
                kept.append(row)
        self.predictions = kept
        if self.outcome and not kept:
            outcome = Outcome.unpack(self.outcome)
            if earliest <= max(each.arrival for each in (outcome, *self._heard)) <= horizon:
                self.outcome = b""
                if outcome.waiting:
                    self._journal.count("outcomes", "unmatched")

    def _let_stand(self, outcome: Outcome, fate: str) -> None:
        self.outcome = outcome._replace(waiting=not self.predictions).pack()
        if self.predictions:
            self._journal.count("outcomes", fate)
        else:
            self._judged.clear()  # by the label that this one replaces
            self._journal.orphan(outcome.arrival, 1)
        for prediction in self.predictions:
            self._journal.pair(prediction, self.outcome)

    def _take_back(self) -> None:
        for prediction in self.predictions:
            self._journal.take_back(prediction, self.outcome)

    def _end_wait(self, outcome: Outcome, fate: str) -> None:
        if outcome.waiting:
            self.outcome = outcome._replace(waiting=False).pack()
            self._journal.count("outcomes", fate)
            self._journal.orphan(outcome.arrival, -1)

    def _agree_on_served(self, row: bytes) -> bytes:
        """Every version learns what was really done with the id, whichever of them came first."""
        known, told = self.predictions[0][SERVED], row[SERVED]
        if told[0] <= known[0]:
            return _with_served(row, known)
        for index, before in enumerate(self.predictions):
            self.predictions[index] = after = _with_served(before, told)
            if self.outcome:
                self._journal.take_back(before, self.outcome)
                self._journal.pair(after, self.outcome)
        return row


def _with_served(row: bytes, served: bytes) -> bytes:
    return row[: SERVED.start] + served + row[SERVED.stop :]
