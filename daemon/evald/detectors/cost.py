"""Tests for a rise in cost. docs/methods states the model, and recovery.py finds the end.

In a window of predictions, a counter's errors are modeled as negative binomial:

    mean = the expected count (error_reference.py)
    variance = dispersion × mean + rate variance × mean²

An incident needs two findings:

1. Something has changed: a counter is significantly above its mean in some window.
2. That costs money: in the window where that counter is most significant, the net loss of all
   errors is up by `cost_rise`, and probably not by chance.

A *counter* is a series of errors, such as those of one cell of the confusion matrix (counters.py).
An error's *loss* is its cost plus any gain that the right answer would have brought. A *spike*
pages, and a *rise* has weaker evidence and opens a ticket. `floor` is the earliest time that a
window may cover.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from evald.config.alerts import Spike
from evald.detectors.counters import NET_ROW
from evald.detectors.error_reference import NEARLY_A_DAY, ErrorCounts, ErrorReference, Observations
from evald.detectors.incidents import Incident, Kind
from evald.detectors.pattern import SHORT_SPAN, TINY
from evald.detectors.scan import Crossing, Scan, z_score
from evald.model.tables import Bools, Floats, Ints, select
from evald.times import DAY, HOUR, MINUTE
from metrics_core.cohorts import divided


class _Standard(NamedTuple):
    """The evidence that one kind of incident needs."""

    counter_z_score: float
    net_loss_z_score: float
    min_window: int
    share_of_rise: float  # This scales the rises that `cost_rise` and `ratio` ask for.


_STANDARDS: dict[Kind, _Standard] = {
    "cost_spike": _Standard(counter_z_score=4, net_loss_z_score=1.5, min_window=0, share_of_rise=1),
    "cost_rise": _Standard(
        counter_z_score=3.3, net_loss_z_score=0.67, min_window=NEARLY_A_DAY, share_of_rise=0.5
    ),
}
_MIN_EXCESS_BURSTS = 5  # Fewer extra errors may have one cause, such as one thief.
# A counter's own excess must be worth this share of `cost_rise`, or a flood of cheap errors would
# page whenever the costly ones are high by chance.
_MIN_OWN_SHARE_OF_RISE = 0.5
# A version is new if it began to serve within this time before the end of the reference period.
_NEW_VERSION_AGE = 3 * DAY
_LEVEL_MARGIN_STDERRS = 2
# `detectable_rises` tries these multiples of the usual errors.
_TRIED_RATIOS = 1 + np.geomspace(0.01, 10_000, 700)


class Evidence(NamedTuple):
    """How near a spike is at one evaluation time. A value of 1 is enough to open one.

    It is only exported, as `evald_cost_spike_evidence` and `evald_cell_spike_evidence`, and opens
    nothing. The second ignores cost, so it also shows a real rise that is too cheap to page for.
    """

    overall: float = 0  # The weakest of the conditions, for the strongest counter.
    by_cell: Mapping[int, float] = {}  # The significance alone, whatever the rise costs.

    def max_with(self, other: "Evidence") -> "Evidence":
        """Returns the greater of each value. Both must be from the same reference."""
        by_cell = {cell: max(value, other.by_cell[cell]) for cell, value in self.by_cell.items()}
        return Evidence(max(self.overall, other.overall), by_cell)


class _Comparison(NamedTuple):
    """The counts of some traffic, and how far they may differ by chance.

    The arrays broadcast to (counters, windows, evaluation times).
    """

    version: int | None  # None stands for all served traffic.
    counts: ErrorCounts
    lengths: Ints
    dispersion: Floats
    rate_variance: Floats
    may_open: Bools  # Whether each counter can open an incident.
    sharers: int  # How many labels of a multi-label monitor raise the same alert, or else 1.

    def z_scores(self, where: Bools) -> Floats:
        """Returns the quasi-likelihood z-scores, corrected for the many short windows of a day.

        Chance in counting gets a new try in every window. The rate gets one every few hours.
        """
        dispersion = self.dispersion * _widening(self.lengths, self.sharers)
        rate_variance = self.rate_variance * _widening(self.lengths.clip(SHORT_SPAN), self.sharers)
        observed, expected = (count / dispersion for count in self.counts)
        return z_score(observed, expected, rate_variance, where)


def _widening(lengths: Ints, sharers: int = 1) -> Floats:
    """Returns the factor on a variance that corrects for sharers × day / length tries a day.

    In the normal tail, Bonferroni's correction raises z² by 2 ln(tries). So a spike needs these
    uncorrected z-scores:

    >>> (4 * np.sqrt(_widening(np.array([2 * MINUTE, HOUR, DAY])))).round(1).tolist()
    [5.4, 4.7, 4.0]
    >>> (4 * np.sqrt(_widening(np.array([2 * MINUTE, HOUR, DAY]), sharers=10))).round(1).tolist()
    [5.8, 5.2, 4.5]
    """
    tries = sharers * DAY / lengths.clip(MINUTE, DAY)
    return np.asarray(1 + 2 * np.log(tries) / _STANDARDS["cost_spike"].counter_z_score ** 2)


class _Verdict(NamedTuple):
    """Each counter's result at each evaluation time. 1 or more meets a condition."""

    window: Ints  # The window in which the counter is most significant.
    significance: Floats
    evidence: Floats  # The least of the significance and the conditions on the cost.


def first_rise(
    reference: ErrorReference,
    config: Spike,
    start: int,
    end: int,
    floor: int,
    kinds: Sequence[Kind],
) -> Incident | None:
    """Returns the first incident of these kinds at the evaluation times in [start, end).

    On a tie, a spike goes before a rise, and all served traffic before a single version.
    """
    candidates = []
    for scan in _scans(reference, (MINUTE, HOUR), start, end, floor):
        observations = reference.observe(scan)
        errors = observations.errors
        if not scan.may_reach(select(errors, ~errors["is_scored"]), _MIN_EXCESS_BURSTS):
            continue
        for comparison in _comparisons(reference, observations):
            for kind, verdict in _verdicts(reference, config, comparison, kinds):
                if (crossing := _first_crossing(verdict)) is not None:
                    detected = int(scan.eval_times[crossing.time])
                    order = detected, kind != "cost_spike", comparison.version is not None
                    candidates.append((order, kind, scan, crossing, comparison.version))
    if not candidates:
        return None
    (detected, *_), kind, scan, crossing, version = min(candidates, key=lambda found: found[0])
    incident = Incident(
        kind,
        onset=_onset(reference, scan, crossing, version),
        detected=detected,
        reference_fitted_at=reference.period.fitted_at,
        counter=reference.counters.keys[crossing.row],
        version=version,
    )
    incident.level = level_since_onset(reference, incident, detected)
    return incident


def spike_evidence(
    reference: ErrorReference, config: Spike, width: int, eval_time: int, floor: int
) -> Evidence:
    """Returns how near a spike is at one evaluation time, in the windows of one bucket width.

    This runs the tests of `first_rise` for the gauges. The values by cell are for all traffic.
    """
    overall = 0.0
    by_counter = np.zeros(len(reference.counters.keys))
    for scan in _scans(reference, [width], eval_time, eval_time + 1, floor):
        for comparison in _comparisons(reference, reference.observe(scan)):
            significance = comparison.z_scores(comparison.counts.excess > 0)
            significance /= _STANDARDS["cost_spike"].counter_z_score
            if comparison.version is None:
                by_counter = significance.max(axis=(1, 2))
            size = _size(config, comparison, "cost_spike").clip(0)
            # The significance is weighed down only where the counter is too small to be chosen.
            significance = np.where(size < 1, np.minimum(significance, size), significance)
            verdict = _verdict(reference, config, comparison, significance, "cost_spike")
            overall = max(overall, float(verdict.evidence.max()))
    keys = reference.counters.keys
    by_cell = {key.cell: float(by_counter[row]) for row, key in enumerate(keys) if key.cell >= 0}
    return Evidence(overall, by_cell)


def detectable_rises(
    reference: ErrorReference, config: Spike, eval_time: int, spans: Sequence[int]
) -> dict[int, float]:
    """Returns, for each span, the least relative rise in all errors that would page in that time.

    The tests are run on the counts that such a rise gives on average, at the last day's mean volume
    and with all labels in. So it would page about half the time. The result is at most 10,000,
    which stands for a monitor that nothing could make page.
    """
    start = max(eval_time - DAY, reference.period.start)
    last_day = Scan.since(start, eval_time)
    rates = reference.final_counts(reference.observe(last_day)) / last_day.lengths.clip(1)
    rises = dict.fromkeys(spans, float(_TRIED_RATIOS[-1] - 1))
    for span in spans:
        lengths = np.array([[span]])
        # The axis of evaluation times holds the ratios.
        comparison = _Comparison(
            None,
            ErrorCounts(rates * span * _TRIED_RATIOS, rates * span * np.ones_like(_TRIED_RATIOS)),
            lengths,
            reference.dispersion(lengths),
            reference.rate_variance(lengths),
            _opening_counters(reference, with_scores=False),
            reference.alert_sharers,
        )
        for _, verdict in _verdicts(reference, config, comparison, ["cost_spike"]):
            if (crossing := _first_crossing(verdict)) is not None:
                rises[span] = float(_TRIED_RATIOS[crossing.time] - 1)
    return rises


def least_rise(config: Spike, kind: Kind) -> float:
    """Returns the share by which the net loss must rise for an incident of this kind."""
    return config.cost_rise * _STANDARDS[kind].share_of_rise


def level_since_onset(
    reference: ErrorReference, incident: Incident, eval_time: int, row: int | None = None
) -> float:
    """Returns a lower bound on observed / expected for a counter, by default the incident's own.

    It is the Wald bound (observed - 2 × sqrt(dispersion × observed)) / expected. The tracker asks
    again at intervals, since more data gives a higher bound, and so a recovery that shows sooner.
    """
    row = reference.counters.row_of(incident.counter) if row is None else row
    scan = Scan.since(incident.onset, eval_time, by_hour=reference.counters.is_of_scores[row])
    counts = reference.high_counts(observe(reference, scan, incident.version))
    observed, expected = counts.observed[row].item(), counts.expected[row].item()
    stderr = (reference.dispersion(scan.lengths)[row].item() * max(observed, 0)) ** 0.5
    return float(divided(observed - _LEVEL_MARGIN_STDERRS * stderr, expected))


def observe(reference: ErrorReference, scan: Scan, version: int | None) -> Observations:
    """Reads what a scan covers, for one version or, given None, for all served traffic."""
    observations = reference.observe(scan)
    return observations if version is None else observations.of_version(version)


def _scans(
    reference: ErrorReference, widths: Sequence[int], start: int, end: int, floor: int
) -> Iterator[Scan]:
    """Yields a scan for each bucket width that has an evaluation time in [start, end).

    Windows end where the first labels have arrived, where half have, and where most have. Windows
    of minutes would gain little on those of hours at a lag of over an hour.
    """
    for width in widths:
        lags = [
            reference.delay_of_first_labels,
            reference.median_delay,
            reference.delay_of_most_labels,
        ]
        lags = [lag for lag in lags if width == HOUR or lag <= HOUR]
        if lags:
            scan = Scan.of(width, start, end, lags, floor)
            if len(scan.eval_times):
                yield scan


def _opening_counters(reference: ErrorReference, with_scores: bool) -> Bools:
    may_open = np.asarray(~reference.counters.is_of_scores | with_scores)
    may_open[NET_ROW] = False
    return may_open[:, None, None]


def _comparisons(reference: ErrorReference, observations: Observations) -> Iterator[_Comparison]:
    """Yields the comparison of all served traffic, and of each version that shared the traffic.

    A version that serves alone is all the traffic, so a new name for it adds no test.
    """
    scan = observations.scan
    dispersion = reference.dispersion(scan.lengths)
    yield _Comparison(
        None,
        reference.high_counts(observations),
        scan.lengths,
        dispersion,
        reference.rate_variance(scan.lengths),
        _opening_counters(reference, with_scores=scan.width == HOUR),
        reference.alert_sharers,
    )
    for version, own, others in _shared_traffic(observations):
        counts = reference.high_counts(own)
        # A version may have served for little of a window, so its days do not average out.
        rate_variance = reference.rate_variance(scan.lengths.clip(max=DAY))
        if _is_new(reference, version):
            # A canary has the other versions as its control: a hard day raises their errors too.
            control = reference.high_counts(others)
            hardness = ((control.observed + 1) / (control.expected + 1)).clip(1)
            counts = ErrorCounts(counts.observed, counts.expected * hardness)
            rate_variance = dispersion / (control.observed.clip(0) + 1)
        # Each version may have a scale of its own, so its scores say nothing by being unusual.
        may_open = _opening_counters(reference, with_scores=False)
        yield _Comparison(
            version,
            counts,
            scan.lengths,
            dispersion,
            rate_variance,
            may_open,
            reference.alert_sharers,
        )


def _shared_traffic(
    observations: Observations,
) -> Iterator[tuple[int, Observations, Observations]]:
    """Yields each version, with its own and the others' traffic in the buckets that they shared.

    The bucket in which one version replaces another, and that in which it is replaced, are shared
    only because they are wide. So a version needs more than two.
    """
    buckets, predictions = observations.scan.buckets, observations.predictions
    versions = np.unique(predictions["version"]).tolist()
    for version in versions if len(versions) > 1 else []:
        is_own = predictions["version"] == version
        is_shared = buckets.series(predictions, np.array([is_own, ~is_own])).min(axis=0) > 0
        if is_shared.sum() <= 2:
            continue
        own, others = {}, {}
        for name, rows in observations.tables.items():
            in_shared = is_shared[(rows["bucket"] - buckets.start) // buckets.width]
            own[name] = in_shared & (rows["version"] == version)
            others[name] = in_shared & ~own[name]
        yield version, observations.part(own), observations.part(others)


def _is_new(reference: ErrorReference, version: int) -> bool:
    """Returns False for a version of long standing, which may well serve traffic of its own."""
    period, predictions = reference.period, reference.predictions
    established_by = max(period.end - _NEW_VERSION_AGE, (period.start + period.end) // 2)
    return not np.any(predictions["version"][predictions["bucket"] < established_by] == version)


def _verdicts(
    reference: ErrorReference,
    config: Spike,
    comparison: _Comparison,
    kinds: Sequence[Kind],
) -> Iterator[tuple[Kind, _Verdict]]:
    """Yields the verdict for each kind of incident for which some counter is significant."""
    for kind in kinds:
        standard = _STANDARDS[kind]
        is_long_enough = comparison.lengths >= standard.min_window
        if is_long_enough.any():
            is_large = is_long_enough & (_size(config, comparison, kind) >= 1)
            significance = comparison.z_scores(is_large) / standard.counter_z_score
            if significance.max() >= 1:
                yield kind, _verdict(reference, config, comparison, significance, kind)


def _size(config: Spike, comparison: _Comparison, kind: Kind) -> Floats:
    """Returns each counter's excess, over the least that counts: five bursts, and `ratio`."""
    counts = comparison.counts
    least_share = (config.ratio - 1) * _STANDARDS[kind].share_of_rise
    least = np.maximum(
        _MIN_EXCESS_BURSTS * comparison.dispersion.clip(1), least_share * counts.expected
    )
    return np.asarray(counts.excess / least * comparison.may_open)


def _verdict(
    reference: ErrorReference,
    config: Spike,
    comparison: _Comparison,
    significance: Floats,
    kind: Kind,
) -> _Verdict:
    """Checks the cost in each counter's most significant window.

    That window is the best estimate of the time since the change. Trying the others too would let
    chance turn a change that saves money into an incident.
    """
    window = significance.argmax(axis=1)[:, None]
    counts = comparison.counts
    needed_loss = (least_rise(config, kind) * counts.expected[NET_ROW]).clip(TINY)
    net_rise = counts.excess[NET_ROW] / needed_loss
    is_net_row = (np.arange(len(significance)) == NET_ROW)[:, None, None]
    net_z_score = comparison.z_scores(is_net_row & (net_rise > 0))[NET_ROW]
    net = np.minimum(net_rise, net_z_score / _STANDARDS[kind].net_loss_z_score)

    prices = reference.capped_loss_per_error / reference.counters.loss_unit
    own = counts.excess * prices[:, None, None] / (_MIN_OWN_SHARE_OF_RISE * needed_loss)
    # Errors at unusual scores are few. They are the sign of a change, and not its cost.
    own[reference.counters.is_of_scores] = np.inf

    def in_window(values: Floats) -> Floats:
        return np.take_along_axis(values, window, axis=1)[:, 0]

    best = in_window(significance)
    return _Verdict(window[:, 0], best, np.minimum(best, in_window(np.minimum(own, net))))


def _first_crossing(verdict: _Verdict) -> Crossing | None:
    """Finds the first time at which counters meet all conditions, and the most significant."""
    passes = verdict.evidence >= 1
    if not passes.any():
        return None
    time = int(passes.any(axis=0).argmax())
    row = int((verdict.significance * passes)[:, time].argmax())
    return Crossing(row, int(verdict.window[row, time]), time)


def _onset(reference: ErrorReference, scan: Scan, crossing: Crossing, version: int | None) -> int:
    """Returns the maximum-likelihood time at which the counter that crossed began to be high.

    Of equally likely times it is the latest, so that no incident begins in a time without traffic.
    """
    starts = scan.around(crossing.window, crossing.time)
    observed, expected = reference.likely_counts(observe(reference, starts, version))
    observed, expected = observed[crossing.row, :, 0], expected[crossing.row, :, 0]
    z_scores = z_score(observed, expected, np.zeros(1), where=observed > expected)
    return int(starts.starts[z_scores.round(9).argmax(), 0])
