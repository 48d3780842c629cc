"""Decides whether an incident is confined to one version or slice value, and to which.

A wrong name sends the on-call engineer the wrong way, so nothing is named unless the evidence
singles it out. The *events* of an incident are its costly errors, or the decisions that have
shifted, and its *trials* are the served predictions. docs/methods has the formulas.

- A slice value is named if it has most of the excess, its rate has moved against the others' rates,
  and theirs have not moved against each other. So a fault in all traffic names none, and neither
  does a change of mix, in its own dimension or in another.
- A version is named if it has moved against the versions that served at the same times. A version
  that replaced the others is named if it is new, and its life explains the events about as well as
  any span of time does.

Versions, dimensions and values are identified by their *digests*, which are hashes of their names.
"""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from evald.config.monitor import Monitor
from evald.detectors.counters import Losses
from evald.detectors.incidents import Incident
from evald.detectors.proportions import (
    MIN_SEPARATE_WINDOWS,
    outside_incidents,
    past_share,
    relative_to_others,
    sampling_variance,
    variance_between_windows,
    z_score,
)
from evald.detectors.reference_period import REFERENCE_LENGTH
from evald.detectors.scan import GRACE
from evald.model.events import name_digest
from evald.model.tables import Bools, Floats, Ints, row_count, select, stack
from evald.summaries.history.history import History
from evald.summaries.history.scales import DELAY_BAND_ENDS
from evald.summaries.history.sums import Sums
from evald.summaries.history.tables import (
    LABELS,
    SCORES,
    SLICE_DECISIONS,
    SLICE_ERRORS,
    HistoryTable,
)
from evald.summaries.names import POOL
from evald.times import DAY, HOUR, MINUTE

_MIN_Z_SCORE = 3
# An incident of the whole monitor is blamed on a value only if that has this share of the excess.
_MIN_SHARE_OF_EXCESS = 2 / 3
# None is blamed if the mix of another dimension accounts for over this share of the excess.
_MAX_SHARE_OF_MIX = 0.5
# This is how often chance alone makes another value seem to have moved, so that none is named.
_CHANCE_OF_FALSE_RIVAL = 0.05
# One explanation is as good as the best if it has this share of the best one's excess, or z².
_NEARLY_ALL = 0.75
# Versions that serve side by side meet the same traffic, so their odds differ only this much.
_VARIANCE_BETWEEN_VERSIONS = 0.05**2
_MAX_STEPS = 200  # The search for the best span of time uses at most so many steps.


class SliceCounts(NamedTuple):
    """Each value of one dimension during an incident. All of these have the shape (values,)."""

    values: Ints
    events: Floats
    trials: Floats
    past_share: Floats
    variance: Floats  # How much the log-odds vary without an incident.

    def compare(self, without: int | None = None) -> tuple[Floats, Floats]:
        """Returns each value's excess of events and z-score against the others, less one."""
        is_kept = np.arange(len(self.values)) != without
        events, trials = self.events * is_kept, self.trials * is_kept
        expected, others_variance = relative_to_others(events, trials, self.past_share)
        z_scores = z_score(events, trials, expected, self.variance + others_variance)
        return events - trials * expected, z_scores

    @property
    def excess(self) -> Floats:
        """Each value's events beyond those that its own past predicts for its present traffic."""
        return self.events - self.trials * self.past_share

    def carries_excess(self, value: int) -> bool:
        """Returns whether a value has most of the excess."""
        own = float(self.excess @ (self.values == value))
        return own**2 >= _MIN_SHARE_OF_EXCESS * own * float(self.excess.sum())

    def is_explained_by_mix_of(self, other: "SliceCounts") -> bool:
        """Returns whether most of the excess vanishes when another dimension predicts the events.

        If a costly airline sends more flights, its airport's rate rises, though nothing has broken.
        """
        own, remaining = float(self.excess.sum()), float(other.excess.sum())
        # Both sides are multiplied by `own`, so that this also holds for a fall, which is negative.
        return own * (own - remaining) > _MAX_SHARE_OF_MIX * own**2


class BlamedValue(NamedTuple):
    value: int
    share: float  # This is its share of the events during the incident.


class Blame(NamedTuple):
    version: int | None = None
    slices: Mapping[str, BlamedValue] = {}  # This is keyed by the name of the dimension.

    def named_slices(self, names: Mapping[int, str]) -> dict[str, tuple[str, float]]:
        """Returns the slices as an attribution holds them. `names` maps digests to text."""
        return {
            dimension: (names.get(value, names[POOL]), share)
            for dimension, (value, share) in self.slices.items()
        }


class Symptom(NamedTuple):
    """What an incident consists of: a decision that has shifted, or else costly errors."""

    cell: int | None = None  # The cell of the errors, or None for all the costly ones.
    decision: int | None = None
    is_rise: bool = True


def find_blame(
    history: History,
    monitor: Monitor,
    symptom: Symptom,
    span: tuple[int, int],
    eval_time: int,
    earlier_incidents: Sequence[Incident],
) -> Blame:
    """Returns where the symptom lies among the predictions of a span, by the labels so far."""
    evidence = _Evidence(history, monitor, symptom, span, eval_time, earlier_incidents)
    version = evidence.version()
    if version is None and symptom.cell is not None:  # A bad version may err in every cell.
        version = _Evidence(
            history, monitor, Symptom(), span, eval_time, earlier_incidents
        ).version()
    if version is not None:
        return Blame(version)  # A bad version is uneven across slices, but they are not the cause.
    by_dimension = evidence.slices()
    confined = confined_values(by_dimension, symptom.is_rise)
    return Blame(
        slices={
            name: found
            for name, found in confined.items()
            if by_dimension[name].carries_excess(found.value)
            and not any(map(by_dimension[name].is_explained_by_mix_of, by_dimension.values()))
        }
    )


def confined_values(
    by_dimension: Mapping[str, SliceCounts], is_rise: bool, proven: tuple[str, int] | None = None
) -> dict[str, BlamedValue]:
    """Returns, for each dimension that has one, the value that alone has moved.

    Dimensions overlap: a fault at one airport also shows in the airlines that fly from it. Such a
    proxy has only part of the excess, or else has it diluted. So a value is named only if it has
    about as much excess as has moved in any dimension, and stands out about as much as any other.

    `proven` is a dimension and the index of a value that another test has found significant.
    """
    sign = 1 if is_rise else -1
    moved_excess = 0.0
    suspects = {}
    for dimension, counts in by_dimension.items():
        excess, z_scores = (sign * part for part in counts.compare())
        z_scores *= sign * counts.excess > 0
        moved_excess = max(moved_excess, float(excess @ (z_scores >= _MIN_Z_SCORE)))
        best = int(z_scores.argmax())
        _, z_scores_of_others = counts.compare(without=best)
        rival_z_score = -NormalDist().inv_cdf(_CHANCE_OF_FALSE_RIVAL / 2 / len(counts.values))
        stands_out = z_scores[best] >= _MIN_Z_SCORE or (dimension, best) == proven
        if stands_out and np.abs(z_scores_of_others).max() < rival_z_score:
            share = float(counts.events[best] / max(counts.events.sum(), 1))
            blamed = BlamedValue(int(counts.values[best]), share)
            suspects[dimension] = blamed, excess[best], z_scores[best] ** 2

    fits = {
        name: fit
        for name, (_, excess, fit) in suspects.items()
        if excess >= _NEARLY_ALL * moved_excess
    }
    needed_fit = _NEARLY_ALL * max(fits.values(), default=0)
    return {name: suspects[name][0] for name, fit in fits.items() if fit >= needed_fit}


def of_dimension(rows: Sums, name: str) -> Sums:
    """Returns the rows of one slice dimension."""
    return select(rows, rows["dimension"] == name_digest(name))


class _Series(NamedTuple):
    """Counts of the shape (names, buckets). The buckets run from the past to the incident's end."""

    names: Ints
    events: Floats
    trials: Floats


class _Evidence:
    """The history of one symptom, during an incident and in the weeks before it."""

    def __init__(
        self,
        history: History,
        monitor: Monitor,
        symptom: Symptom,
        span: tuple[int, int],
        eval_time: int,
        earlier_incidents: Sequence[Incident],
    ) -> None:
        self._history = history
        self._monitor = monitor
        self._symptom = symptom
        self._eval_time = eval_time
        onset, end = span
        self._earlier = [each for each in earlier_incidents if each.end and each.end <= onset]
        # The last day or so is read by the minute, because an incident may be minutes old.
        self._end = end // MINUTE * MINUTE
        self._minutes_from = (eval_time - DAY) // HOUR * HOUR
        if self._end <= self._minutes_from:
            self._minutes_from = self._end = -(-end // HOUR) * HOUR
        start = min((onset - REFERENCE_LENGTH) // HOUR * HOUR, self._minutes_from)
        hours = np.arange(start, self._minutes_from, HOUR)
        self._buckets = np.append(hours, np.arange(self._minutes_from, self._end, MINUTE))
        self._first_during = int(self._buckets.searchsorted(onset, "right")) - 1

    def slices(self) -> dict[str, SliceCounts]:
        if not self._monitor.slices:
            return {}
        predictions = self._read(SLICE_DECISIONS)
        events = self._events(predictions, SLICE_ERRORS)
        by_dimension = {}
        for name in self._monitor.slices:
            own_predictions, own_events = (
                of_dimension(predictions, name),
                of_dimension(events, name),
            )
            if series := self._series(own_predictions, own_events, key="value"):
                by_dimension[name] = self._slice_counts(series)
        return by_dimension

    def version(self) -> int | None:
        predictions = self._read(SCORES)
        predictions = select(predictions, predictions["served"])
        series = self._series(predictions, self._events(predictions, LABELS), key="version")
        if series is None or len(series.names) < 2:
            return None
        # A version that served under a tenth of the past is held to the past of all the others.
        before = slice(self._first_during)
        past_events, past_trials = series.events[:, before].sum(1), series.trials[:, before].sum(1)
        is_new = past_trials < past_trials.sum() / 10
        overall = past_share(past_events, past_trials) @ past_trials / past_trials.sum()
        share = np.where(is_new, overall, past_share(past_events, past_trials))
        row = self._worse_than_concurrent(series, share)
        if row is None:
            row = self._began_with_rollout(series, overall, is_new)
        return None if row is None else int(series.names[row])

    def _worse_than_concurrent(self, series: _Series, share: Floats) -> int | None:
        """Returns the version with more than its part of the events of the buckets that it shared.

        This is a stratified test, like that of Mantel and Haenszel: each bucket's events are
        divided among its versions in proportion to their expected counts.
        """
        events, trials = (part[:, self._first_during :] for part in series[1:])
        expected = trials * share[:, None]
        part = expected / expected.sum(axis=0).clip(1e-12)
        is_shared = (trials > 0) & (trials < trials.sum(axis=0))
        total = is_shared @ events.sum(axis=0)
        expected_part = (part * is_shared) @ events.sum(axis=0) / total.clip(1)
        observed = (events * is_shared).sum(axis=1)
        z_scores = self._sign * z_score(observed, total, expected_part, _VARIANCE_BETWEEN_VERSIONS)
        z_scores *= self._sign * (events - expected).sum(axis=1) > 0
        return int(z_scores.argmax()) if z_scores.max() >= _MIN_Z_SCORE else None

    def _began_with_rollout(self, series: _Series, share: float, is_new: Bools) -> int | None:
        """Returns the new version whose whole life explains the events as well as any span does."""

        def fit(events: Floats, trials: Floats) -> Floats:
            z_scores = self._sign * z_score(events, trials, np.array(share), 0)
            return np.asarray(z_scores.clip(0) ** 2)

        is_suspect = is_new * (series.trials[:, self._first_during :].sum(axis=1) > 0)
        of_versions = fit(series.events.sum(axis=1), series.trials.sum(axis=1)) * is_suspect
        # The competing spans end in the incident, and begin at most twice its length before it.
        onset = self._buckets[self._first_during]
        first = self._buckets.searchsorted(onset - 2 * (self._end - onset))
        edges = np.unique(np.linspace(first, len(self._buckets), _MAX_STEPS).astype(int))
        events, trials = (np.append(0, part.sum(axis=0).cumsum())[edges] for part in series[1:])
        ends = edges > self._first_during
        of_spans = fit((events[ends, None] - events).clip(0), (trials[ends, None] - trials).clip(0))
        best = int(of_versions.argmax())
        needed = max(_NEARLY_ALL * of_spans.max(), _MIN_Z_SCORE**2)
        return best if of_versions[best] >= needed else None

    def _slice_counts(self, series: _Series) -> SliceCounts:
        """Sums the incident, and learns from past spans of its length how much the values vary."""
        before, during = slice(self._first_during), slice(self._first_during, None)
        past_trials = series.trials[:, before].sum(axis=1)
        share = past_share(series.events[:, before].sum(axis=1), past_trials)

        times = self._buckets[before]
        onset = self._buckets[self._first_during]
        past_length = onset - times[series.trials[:, before].any(axis=0).argmax()]
        length = max(min(self._end - onset, past_length // MIN_SEPARATE_WINDOWS), MINUTE)
        _, starts = np.unique(times // length, return_index=True)
        events, trials = (np.add.reduceat(part[:, before], starts, axis=1) for part in series[1:])
        variance = variance_between_windows(events, trials, share[:, None])
        return SliceCounts(
            series.names,
            series.events[:, during].sum(axis=1),
            series.trials[:, during].sum(axis=1),
            share,
            variance[:, 0] + sampling_variance(share, past_trials),
        )

    @property
    def _sign(self) -> int:
        return 1 if self._symptom.is_rise else -1

    def _read(self, table: HistoryTable) -> Sums:
        hours = self._history.buckets(table, HOUR, int(self._buckets[0]), self._minutes_from)
        minutes = self._history.buckets(table, MINUTE, self._minutes_from, self._end)
        return outside_incidents(stack([hours, minutes]), self._earlier)

    def _events(self, predictions: Sums, error_table: HistoryTable) -> Sums:
        """Returns the rows of the symptom. Errors count once their band of delay is complete."""
        if self._symptom.decision is not None:
            return select(predictions, predictions["decision"] == self._symptom.decision)
        losses = Losses(self._monitor)
        rows = losses.priced(self._read(error_table))
        cell = self._symptom.cell
        is_wanted = losses.is_costly[rows["cell"]] if cell is None else rows["cell"] == cell
        is_known = DELAY_BAND_ENDS[rows["band"]] <= self._ages[self._column_of(rows)]
        return select(rows, is_wanted & is_known)

    @property
    def _ages(self) -> Ints:
        """The age of each bucket's latest prediction, when the tests at `eval_time` are run."""
        return np.asarray(self._eval_time + GRACE - np.append(self._buckets[1:], self._end))

    def _column_of(self, rows: Sums) -> Ints:
        return self._buckets.searchsorted(rows["bucket"])

    def _series(self, predictions: Sums, events: Sums, key: str) -> _Series | None:
        """Arranges rows by a key, or returns None if there is no past to compare with."""
        names = np.unique(predictions[key])
        shape = len(names), len(self._buckets)

        def arranged(rows: Sums) -> Floats:
            rows = select(rows, np.isin(rows[key], names))
            slots = names.searchsorted(rows[key]) * shape[1] + self._column_of(rows)
            return (
                np.bincount(slots, rows["count"], shape[0] * shape[1]).reshape(shape).astype(float)
            )

        trials = arranged(predictions)
        if not trials[:, : self._first_during].any():
            return None
        counts = arranged(events) * (trials > 0)
        if "band" in events and row_count(events):
            trials *= self._share_arrived(events, trials.sum(axis=0))
        return _Series(names, counts, trials)

    def _share_arrived(self, errors: Sums, volume: Floats) -> Floats:
        """Returns the share of each bucket's errors that has had time to be counted.

        A band's rate is its errors in the past, per past prediction that is old enough for it.
        """
        is_past = self._column_of(errors) < self._first_during
        by_band = np.bincount(errors["band"], errors["count"] * is_past, len(DELAY_BAND_ENDS))
        is_complete = DELAY_BAND_ENDS[:, None] <= self._ages
        before = slice(self._first_during)
        rates = by_band.clip(0) / (is_complete[:, before] @ volume[before]).clip(1)
        return np.asarray(
            rates @ is_complete / rates.sum() if rates.any() else np.ones(len(volume))
        )
