"""Tests whether a proportion in a recent window differs from what it was in the past.

The tests of slices and of label coverage share this model. A window has x *events* in n *trials*,
such as blocked payments among a country's payments. The past gives the usual proportion p, and the
variance τ² between windows of that kind, beyond what sampling explains, on some scale g:

    x ~ Binomial(n, q),  g(q) ~ Normal(g(p), τ²)

This is a binomial model with a random effect for each window. docs/methods has the formulas.

Windows are made of whole hours of predictions, and are tested on the hour. An event that comes from
a label counts once every label of its hour and its band of delay has had time to arrive. The past
is counted in the same windows by the same rule. So no model of label delay is needed, and a backlog
gives the same results as live input.
"""

from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from evald.detectors.incidents import Incident
from evald.model.tables import Bools, Floats, Ints, select
from evald.summaries.history.scales import DELAY_BAND_ENDS
from evald.summaries.history.sums import Sums
from evald.times import DAY, HOUR

# Under the model, each detector opens at most so many false incidents in 30 days.
FALSE_INCIDENTS_PER_MONTH = 0.05
_RECOVERY_Z_SCORE = 3
# A variance is estimated only from at least so many windows that do not overlap.
MIN_SEPARATE_WINDOWS = 8
# A reference needs this much past, because a proportion may depend on the time of day.
MIN_PERIOD = DAY

_HOURS_PER_MONTH = 30 * DAY // HOUR
_JEFFREYS_PRIOR = 0.5  # This is added to the events and to the non-events of an estimate.
_MAX_VARIANCE = 100
_BISECTIONS = 8
_TINY = 1e-12


class Scale(NamedTuple):
    """The scale g on which a proportion varies from one window to the next."""

    transform: Callable[[Floats], Floats]
    min_variance: float  # However steady the past was, τ² is taken to be at least this.


# This suits a proportion that changes by factors. Its odds may always vary by a fifth.
LOG_ODDS = Scale(lambda share: np.log(share / (1 - share)), min_variance=0.2**2)
# This suits a proportion that may be near 1, where a tiny change would be a huge one in the odds.
# On it, the sampling variance of n trials is 1 / n.
ARCSINE = Scale(lambda share: 2 * np.arcsin(np.sqrt(share)), min_variance=0.001**2)


class AgeRange(NamedTuple):
    """A window: the predictions whose age in hours is at least `youngest` and below `oldest`."""

    youngest: int
    oldest: int

    @property
    def hours(self) -> int:
        return self.oldest - self.youngest


class HourlyCounts(NamedTuple):
    """Rows of the history, each of which belongs to one series of an array of this shape."""

    shape: tuple[int, ...]
    series: Ints  # The flat index of each row's series.
    hour: Ints  # The hour of its predictions, counted from 1970.
    known_from: Ints  # The first hour at whose start it may be counted.
    counts: Floats

    @classmethod
    def of(cls, rows: Sums, axes: Mapping[str, Ints]) -> Self:
        """Arranges hourly rows. `axes` gives some columns' wanted values, in ascending order."""
        is_wanted = [np.isin(rows[column], wanted) for column, wanted in axes.items()]
        rows = select(rows, np.logical_and.reduce(is_wanted))
        indexes = [wanted.searchsorted(rows[column]) for column, wanted in axes.items()]
        shape = tuple(map(len, axes.values()))
        hour = rows["bucket"] // HOUR
        # The tests run a little after the hour, which leaves time for the labels of the first band.
        delay = DELAY_BAND_ENDS[rows["band"]] - DELAY_BAND_ENDS[0] if "band" in rows else 0
        known_from = hour + 1 - (-delay // HOUR)
        series = np.ravel_multi_index(indexes, shape) if len(hour) else hour
        return cls(shape, np.asarray(series), hour, known_from, rows["count"].astype(float))

    def in_window(self, window: AgeRange, eval_times: Ints) -> Floats:
        """Returns the sums at consecutive whole hours, which become the last axis."""
        first, length = int(eval_times[0]) // HOUR, len(eval_times)
        enters = np.maximum(self.hour + 1 + window.youngest, self.known_from)
        leaves = np.maximum(self.hour + 1 + window.oldest, enters)
        size = int(np.prod(self.shape)) * (length + 1)

        def changes_at(hours: Ints) -> Floats:
            slots = self.series * (length + 1) + (hours - first).clip(0, length)
            return (
                np.bincount(slots, self.counts, size).reshape(*self.shape, length + 1).astype(float)
            )

        return np.asarray((changes_at(enters) - changes_at(leaves)).cumsum(axis=-1)[..., :-1])

    def by_hour(self, index: tuple[int, ...], window: AgeRange, eval_time: int) -> Floats:
        """Returns one series's count in each hour of one window, with the latest hour first."""
        now = eval_time // HOUR
        position = now - 1 - self.hour - window.youngest
        is_counted = self.series == np.ravel_multi_index(index, self.shape)
        is_counted &= (self.known_from <= now) & (position >= 0) & (position < window.hours)
        return np.bincount(position[is_counted], self.counts[is_counted], window.hours).astype(
            float
        )


def outside_incidents(rows: Sums, incidents: Sequence[Incident], width: int = HOUR) -> Sums:
    """Returns the rows whose bucket overlaps none of these incidents."""
    is_kept = np.ones(len(rows["bucket"]), bool)
    for incident in incidents:
        is_after = False if incident.end is None else rows["bucket"] >= incident.end
        is_kept &= (rows["bucket"] + width <= incident.onset) | is_after
    return select(rows, is_kept)


def median_delay(labels: Sums) -> int:
    """Returns the end of the band that holds the median of these labels' delays."""
    running = np.bincount(labels["band"], labels["count"].clip(0)).cumsum()
    return int(DELAY_BAND_ENDS[running.searchsorted(running[-1] / 2)])


def proportion(events: Floats, trials: Floats) -> Floats:
    """Estimates a proportion as (x + 1/2) / (n + 1), which is never 0 or 1."""
    return np.asarray((events.clip(0, trials) + _JEFFREYS_PRIOR) / (trials + 2 * _JEFFREYS_PRIOR))


def past_share(events: Floats, trials: Floats) -> Floats:
    """Estimates the proportion of each value on the first axis, with one more trial like all."""
    overall = proportion(events.sum(axis=0), trials.sum(axis=0))
    return np.asarray((events.clip(0, trials) + overall) / (trials + 1))


def relative_to_others(events: Floats, trials: Floats, share: Floats) -> tuple[Floats, Floats]:
    """Moves each value's past `share` by as much as the others on the first axis have moved.

    Returns the expected proportions, and the variance that this adds to their log-odds.
    """

    def of_others(values: Floats) -> Floats:
        return np.asarray(values.sum(axis=0) - values)

    other_trials = of_others(trials)
    now = proportion(of_others(events), other_trials)
    before = proportion(of_others(trials * share), other_trials)
    odds_ratio = now * (1 - before) / (before * (1 - now))
    return with_odds_times(share, odds_ratio), sampling_variance(now, other_trials)


def is_beyond(
    events: Floats, trials: Floats, share: Floats, factor: float, is_rise: Bools | bool
) -> Bools:
    """Returns whether the odds are over `factor` times those of `share` or, for a fall, under."""
    is_above = events > trials * with_odds_times(share, factor)
    return np.where(is_rise, is_above, events < trials * with_odds_times(share, 1 / factor))


def has_returned(
    events: Floats, trials: Floats, expected: Floats, usual: Floats, level: float
) -> Bools:
    """Returns whether a proportion is clearly over halfway from `level` × `usual` to `expected`."""
    halfway = (expected + (usual * level).clip(max=1)) / 2
    return np.asarray(np.sign(1 - level) * z_score(events, trials, halfway, 0) >= _RECOVERY_Z_SCORE)


def estimate_onset(events: Floats, trials: Floats, share: float, is_rise: bool) -> int:
    """Returns how many of these hours, latest first, were most likely above or below `share`.

    This is the maximum-likelihood change point of a binomial proportion.
    """
    scores = z_score(events.cumsum(), trials.cumsum(), np.array([share]), 0)
    return int(scores.argmax() if is_rise else scores.argmin()) + 1


def with_odds_times(share: Floats, factor: Floats | float) -> Floats:
    """Returns the proportion whose odds are so many times those of `share`."""
    return np.asarray(share * factor / (1 - share + share * factor))


def sampling_variance(share: Floats, trials: Floats) -> Floats:
    """Returns the variance of the log-odds of a proportion that was estimated from these trials."""
    return np.asarray(1 / ((trials + 2 * _JEFFREYS_PRIOR) * share * (1 - share)))


def z_score(
    events: Floats, trials: Floats, share: Floats, variance: Floats | float, scale: Scale = LOG_ODDS
) -> Floats:
    """Returns how many standard errors a window is above `share`, where `variance` is τ².

    With d for the difference on the scale and s² for its sampling variance, z = d / sqrt(s² + τ²).
    The usual Wald estimate of s² fails for counts near 0 or n, so it is taken from the binomial
    deviance G, as d² / G. With a variance of 0 this is then exactly the G-test.

    >>> x, n, p = np.array([30.0]), np.array([100.0]), np.array([0.1])
    >>> [round(float(z_score(x, n, p, variance)[0]), 1) for variance in (0, 0.25)]
    [5.5, 2.4]
    """
    deviance, squared_shift = _deviance_and_squared_shift(events, trials, share, scale)
    squared = deviance / (1 + variance * deviance / squared_shift)
    return np.asarray(np.sign(events - trials * share) * np.sqrt(squared))


def fit_variance(
    events: Floats,
    trials: Floats,
    share: Floats,
    known_variance: Floats | float = 0,
    scale: Scale = LOG_ODDS,
    axis: int | tuple[int, ...] = -1,
) -> Floats:
    """Estimates τ² from the windows along some axes, as the value at which z² averages 1.

    This is the estimator of Paule and Mandel (1982). `known_variance` is that of `share` itself.
    The axes are kept, with the length 1.
    """
    deviance, squared_shift = _deviance_and_squared_shift(events, trials, share, scale)
    precision = deviance / squared_shift
    # Where under half an event is expected, the mean deviance is not 1 but about sqrt(2 × that).
    mean_deviance = np.sqrt(2 * (trials * share * (1 - share)).clip(0)).clip(max=1)
    # A proportion that was always 0 or 1 has no windows by that count, and must get the least τ².
    window_count = mean_deviance.sum(axis=axis, keepdims=True).clip(min=1)
    # The mean of z² falls as τ² grows, so the root is found by bisection, on a logarithmic scale.
    low, high = (
        np.full(window_count.shape, bound) for bound in (scale.min_variance, float(_MAX_VARIANCE))
    )
    for _ in range(_BISECTIONS):
        middle = np.sqrt(low * high)
        squares = deviance / (1 + (middle + known_variance) * precision)
        total = squares.sum(axis=axis, keepdims=True)
        is_too_small = total > window_count
        low, high = np.where(is_too_small, middle, low), np.where(is_too_small, high, middle)
    return np.asarray(high)


def variance_between_windows(events: Floats, trials: Floats, share: Floats) -> Floats:
    """Estimates how much each value on the first axis varies against the others, along the last.

    A small value says little about its own τ², so it gets that of all values if that is more.
    """
    counts = events, trials, *relative_to_others(events, trials, share)
    return np.maximum(fit_variance(*counts), fit_variance(*counts, axis=(0, -1)))


def _deviance_and_squared_shift(
    events: Floats, trials: Floats, share: Floats, scale: Scale
) -> tuple[Floats, Floats]:
    """Returns G = 2 × Σ observed × ln(observed / expected), over events and others, and d²."""
    events = events.clip(0, trials)
    share = share.clip(_TINY, 1 - _TINY)

    def term(observed: Floats, expected: Floats) -> Floats:
        return np.asarray(observed * np.log(observed.clip(_TINY) / expected.clip(_TINY)))

    deviance = 2 * (term(events, trials * share) + term(trials - events, trials * (1 - share)))
    shift = scale.transform(proportion(events, trials)) - scale.transform(share)
    return deviance.clip(0), (shift**2).clip(_TINY)


def z_threshold(series: int, windows: Sequence[AgeRange]) -> float:
    """Returns Bonferroni's threshold for so many one-sided tests in each of these windows.

    A window of L hours is taken to be a new test every L hours.

    >>> [round(z_threshold(series, [AgeRange(0, 1), AgeRange(0, 2)]), 1) for series in (1, 1000)]
    [3.9, 5.3]
    """
    tests = max(series, 1) * sum(_HOURS_PER_MONTH / window.hours for window in windows)
    return -NormalDist().inv_cdf(FALSE_INCIDENTS_PER_MONTH / tests)


def first_true(flags: Bools, eval_times: Ints) -> int | None:
    """Returns the first of the times whose flag is set."""
    return int(eval_times[flags.argmax()]) if flags.any() else None
