"""The output of the join, and the only input of the aggregator.

A batch of changes says what happened up to a watermark: which predictions were made, which pairs
were formed or retracted, and which waits ended. It mentions no metric, and it names versions and
slice values by their digests. So the changes of several joins can be merged in order of time and
added to one aggregator, which is how a cluster works.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evald.config.monitor import Monitor
from evald.model.events import NO_LABEL, STREAMS, Events, Rejection
from evald.model.inputs import InputTable
from evald.model.tables import Bools, ColumnTable, Floats, Ints, sort_by, stack
from evald.times import NO_TIME

# A column of versions or slice values. The join gives digests, and windows use small codes.
Names = NDArray[Any]
# The time at which an event met its fate, its stream, and the fate, such as "duplicate".
EventFate = tuple[int, str, str]
# This is the stream and the fate of a request to forget an id about which something was kept.
FOUND = "ids", "found"
# Counters whose key is what is counted and then its labels, such as ("read", "outcomes").
Counts = Counter[tuple[str, ...]]


class Censoring(IntEnum):
    """Says whether the decision that was served for an id lets its truth be observed."""

    OBSERVED = 0
    CENSORED = 1  # The decision is `unobserved`, such as a blocked payment. Labels are not used.
    HOLDOUT = 2  # It was let through at random, and its weight stands for the censored ones.


@dataclass(frozen=True)
class TimedRows(ColumnTable):
    """A table whose rows are in the order in which they happened."""

    now: Ints  # The watermark at which the row happened. It never decreases.

    def __len__(self) -> int:
        return len(self.now)

    @classmethod
    def in_order(cls, parts: Sequence[Self]) -> Self:
        """Merges tables by `now`. On a tie, the row of the earlier part goes first.

        It serves tables within one process, such as buffered batches. A cluster orders the rows of
        several joins by their sequence numbers too.
        """
        return cls(**sort_by(stack([part.columns() for part in parts]), "now"))


@dataclass(frozen=True)
class PredictionRows(TimedRows):
    arrival: Ints  # When the prediction reached evald.
    time: Ints  # When the prediction was made. It is never later than the arrival.
    version: Names
    shadow: Bools
    served_decision: Ints  # The decision that was acted on for this id, or -1 if it is unknown.
    served_by: Names  # The version that made that decision, or 0 if it is this one.
    censoring: Ints
    decision: Ints
    implied: Bools  # The record gave no decision, which was derived from the scores.
    positional: Bools  # The scores came as a list, with no class names.
    scores: Floats  # One column for each score. NaN if none was given.
    weight: Floats
    amount: Floats  # 0 if none was given.
    slices: Names  # One column for each slice dimension.

    @property
    def is_served(self) -> Bools:
        """True for the one prediction of each id that was acted on, and so is paid for."""
        return np.asarray(~self.shadow & (self.served_by == 0))

    @property
    def own_weight(self) -> Floats:
        """The weight to use when counting predictions rather than pairs.

        Among pairs a holdout stands for many censored predictions. Among predictions those are
        present themselves, so the holdout has a weight of 1.
        """
        return np.where(self.censoring == Censoring.HOLDOUT, 1.0, self.weight)


@dataclass(frozen=True)
class PairRows(PredictionRows):
    """Predictions with their true class. `weight` and `amount` include those of the outcome."""

    sign: Ints  # 1 adds a pair. -1 retracts one, and repeats its every column except `now`.
    date: Ints  # When the pair was completed: the later of its two arrivals, or its deadline.
    identity: Ints  # Half of the id's digest, which tells the pairs of one version apart.
    actual: Ints  # The index of the true class. It is 0, and means nothing, if censored.

    @classmethod
    def unlabeled(cls, predictions: PredictionRows) -> Self:
        """Returns predictions in the form that windows accept, dated by their arrival."""
        zeros = np.zeros(len(predictions), np.int64)
        return cls(
            **predictions.columns(),
            sign=zeros + 1,
            date=predictions.arrival,
            identity=zeros,
            actual=zeros,
        )


@dataclass(frozen=True)
class TracedPairRows(PairRows):
    """Pairs with what a person needs to find the records of their predictions."""

    origin: Names  # The digest of a partition or file, or 0 if it is unknown.
    position: Ints
    id: NDArray[Any]  # One column of text or None. Without `show_ids` there is no column.

    def ids(self) -> list[str | None]:
        """Returns the text of each id. It may be called only for a monitor with `show_ids`."""
        texts: list[str | None] = self.id[:, 0].tolist()
        return texts


@dataclass(frozen=True)
class WaitChanges(TimedRows):
    """Predictions that stop waiting for a label, or that wait again after a retraction."""

    arrival: Ints
    version: Names
    sign: Ints  # -1 when the prediction stops waiting, and 1 when it waits again.


@dataclass(frozen=True)
class Orphans(TimedRows):
    """Outcomes that found no prediction."""

    arrival: Ints
    sign: Ints  # 1 when it arrives. -1 if its prediction comes after all, or it is superseded.


@dataclass(frozen=True)
class Forgotten(TimedRows):
    """Ids that were forgotten. What arrives for such an id afterward is a new event."""

    identity: Ints
    was_held: Bools  # The join still had an entry for it.

    def covers(self, identities: NDArray[Any], arrivals: Ints) -> Bools:
        """Marks the rows to erase, given the identity and the arrival of each one's prediction."""
        is_covered = np.zeros(len(identities), bool)
        for identity, now in zip(self.identity, self.now, strict=True):
            is_covered |= (identities.view(np.int64) == identity) & (arrivals <= now)
        return is_covered


class IngestCounts(NamedTuple):
    """What is known about a batch of records before any of them is joined."""

    counts: Counts
    last_arrival: Mapping[str, int] = {}  # By stream.
    rejections: Sequence[Rejection] = ()

    @classmethod
    def of(cls, events: Events, watermark: int) -> Self:
        """Counts the records that were read, rejected, filtered out or badly timestamped.

        A prediction that carries its own label counts in both streams, because each half meets a
        fate of its own. An event from before the watermark arrives at the watermark.
        """
        counts, last_arrival = Counts({("mistimed",): events.mistimed}), {}
        predicted = events.predictions["arrival"]
        self_labeled = predicted[events.predictions["label"] != NO_LABEL]
        labeled = np.concatenate([events.outcomes["arrival"][~events.forgets], self_labeled])
        for stream, arrivals in zip(STREAMS, (predicted, labeled), strict=True):
            counts["read", stream] = len(arrivals)
            counts["skipped", stream] = events.skipped.get(stream, 0)
            if len(arrivals) and (arrival := max(watermark, int(arrivals.max()))) != NO_TIME:
                last_arrival[stream] = arrival
        for rejection in events.rejections:
            counts["read", rejection.stream] += 1
            counts["rejected", rejection.stream, rejection.reason] += 1
        return cls(counts, last_arrival, events.rejections)


@dataclass(frozen=True)
class Changes:
    """One batch of the join's output. In-sample predictions and withdrawn labels are left out."""

    watermark: int  # No later batch has a row from before this time.
    names: Mapping[int, str]  # The texts of the versions and slice values in `predictions`.
    counts: Counts  # The fates of events, and similar counts that the join makes.
    predictions: PredictionRows
    reports: PairRows  # Predictions as they get their labels. None is censored.
    # The pairs that are evaluated. These are the reports and the censored predictions. With a
    # `default_label` they are instead the predictions whose wait has ended, with the label then.
    pairs: PairRows
    waits: WaitChanges
    outcomes: TimedRows  # The outcomes that said something new: not repeated, stale or ignored.
    orphans: Orphans
    conflicts: TimedRows  # Predictions that contradicted a held one of the same id and version.

    # The write-ahead log stores none of the fields below.
    expiry_watermark: int = NO_TIME  # Every wait that ends before this time has ended.
    ingest: Sequence[IngestCounts] = ()  # The records that were read since the last batch.
    origins: Mapping[int, str] = field(default_factory=dict)  # The texts of any new origins.
    traced: TracedPairRows | None = None  # The uncensored `pairs` again. These may hold ids.
    inputs: InputTable | None = None  # The new served predictions whose features were decoded.
    forgotten: Forgotten | None = None  # These are erased after the other rows have been added.
    # The fate of each prediction that was not new, and of each outcome that made no first pair.
    unusual_fates: Sequence[EventFate] = ()
    # By table, the sequence numbers by which a cluster orders rows that have the same `now`.
    sequences: Mapping[str, Ints] = field(default_factory=dict)

    @classmethod
    def empty(cls, monitor: Monitor, watermark: int) -> Self:
        """Returns a batch with no rows, whose columns have the monitor's types and shapes."""
        ints, digests = np.empty(0, np.int64), np.empty(0, np.uint64)
        flags, floats = np.empty(0, bool), np.empty(0)
        predictions = PredictionRows(
            now=ints,
            arrival=ints,
            time=ints,
            version=digests,
            shadow=flags,
            served_decision=ints,
            served_by=digests,
            censoring=ints,
            decision=ints,
            implied=flags,
            positional=flags,
            scores=np.empty((0, monitor.score_columns)),
            weight=floats,
            amount=floats,
            slices=np.empty((0, len(monitor.slices)), np.uint64),
        )
        pairs = PairRows.unlabeled(predictions)
        return cls(
            watermark,
            names={},
            counts=Counts(),
            predictions=predictions,
            reports=pairs,
            pairs=pairs,
            waits=WaitChanges(ints, ints, digests, ints),
            outcomes=TimedRows(ints),
            orphans=Orphans(ints, ints, ints),
            conflicts=TimedRows(ints),
        )

    @classmethod
    def in_order(cls, parts: Sequence[Self]) -> Self:
        """Merges consecutive batches that the aggregator has buffered, in order of time.

        The result has their tables, names and counts, and the latest watermark. It leaves out the
        other fields, such as `ingest`, because the aggregator uses those before it buffers a batch.
        """
        if len(parts) == 1:
            return parts[0]
        # Where the pairs are the very same table as the reports, later steps do their work once.
        pairs_are_reports = all(part.pairs is part.reports for part in parts)
        tables: dict[str, Any] = {
            name: table_type.in_order([getattr(part, name) for part in parts])
            for name, table_type in TABLE_TYPES.items()
            if name != "pairs" or not pairs_are_reports
        }
        tables.setdefault("pairs", tables["reports"])
        traced = [part.traced for part in parts if part.traced is not None]
        tables["traced"] = TracedPairRows.in_order(traced) if traced else None

        distinct_names = {id(part.names): part.names for part in parts}.values()
        names = {digest: text for texts in distinct_names for digest, text in texts.items()}
        counts = Counts()
        for part in parts:
            counts.update(part.counts)
        return cls(max(part.watermark for part in parts), names, counts, **tables)

    def __len__(self) -> int:
        return sum(map(len, self.tables().values()))

    @property
    def size_bytes(self) -> int:
        """The memory that the tables take. A column that several of them share counts once."""
        columns = (c for table in self.tables().values() for c in table.columns().values())
        return sum({id(column): column.nbytes for column in columns}.values())

    @property
    def has_join_results(self) -> bool:
        """False if the batch at most reports on input and moves the watermarks."""
        return bool(self.counts) or len(self) > 0 or self.forgotten is not None

    def tables(self) -> dict[str, TimedRows]:
        return {name: getattr(self, name) for name in TABLE_TYPES}


TABLE_TYPES: dict[str, Any] = {
    "predictions": PredictionRows,
    "reports": PairRows,
    "pairs": PairRows,
    "waits": WaitChanges,
    "outcomes": TimedRows,
    "orphans": Orphans,
    "conflicts": TimedRows,
}
