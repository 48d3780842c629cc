"""Measures how far a feature's recent values are from its reference, with one statistic.

A *value set* is a range of codes: "missing", one type, one value, or all the numbers on one side of
a quantile. For each set, the rows of a window and of the reference form a 2 x 2 table, in the set
or not. The statistic is that table's log-likelihood ratio, which is half the G of the G-test (Sokal
and Rohlf, Biometry):

    L = sum over the four cells of  observed * ln(observed / expected)

So one test sees missing values, a new or vanished category, a stuck value, a changed type, unit or
range, and a shifted distribution. Sets are grouped in *families*. Real inputs vary far more than
sampling error allows, so each family's limit comes from the feature's own past. docs/methods has
the whole method.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evald.model import inputs
from evald.model.inputs import Codes
from evald.model.tables import Bools, Floats, Ints


class Family(IntEnum):
    """The kinds of value set, from the most specific explanation of a change to the least."""

    MISSING = 0
    TYPE = 1
    VALUE = 2
    RANGE = 3  # These sets are the numbers below the reference's lowest, and above its highest.
    DISTRIBUTION = 4
    SEGMENT = 5  # These are single values within one segment, which stuck_segments.py tests.


WINDOW_BUCKETS = np.array([1, 4, 16, 96])  # From a quarter of an hour to a day.
# With independent rows, one table exceeds this with a probability of about 2e-10.
MIN_STATISTIC = 20
MARGIN = 3  # The limit is this many times the feature's highest statistic on past days.
_CLUMP_BUCKETS = 16  # Rows that are further apart than this count as independent.
_CLUMPING_BY_CHANCE = 0.02
_SETTLED_DAYS = 28  # The highest of fewer days says less, so the margin is then wider.
# Smaller changes are ignored, however certain they are.
_MIN_SHARE_CHANGE = 0.02
MIN_EXCESS_ROWS = 5
_VANISHED = 0.1  # A value has vanished if it has at most this much of its usual share.

_QUANTILES = np.array([0, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 1])
_LAST_NUMBER = inputs.FALSE - 1
TYPES = {
    "a number": (inputs.FIRST_NUMBER, _LAST_NUMBER),
    "a boolean": (inputs.FALSE, inputs.TRUE),
    "malformed": (inputs.MALFORMED, inputs.MALFORMED),
    "text": (inputs.FIRST_FREE_TEXT, inputs.CODE_COUNT - 1),
}
_PSI_BINS = 10
_PSI_PSEUDOCOUNT = 0.5


class ValueSet(NamedTuple):
    family: int
    low: int
    high: int  # This code is included.

    def holds(self, codes: Codes) -> Bools:
        return (codes >= self.low) & (codes <= self.high)


class Distribution:
    """Counts how often each code occurs among some rows."""

    def __init__(self, codes: Codes) -> None:
        self.size = len(codes)
        distinct, self.counts = np.unique(codes, return_counts=True)
        self.codes = distinct.astype(np.int64)
        self._counts_before = np.append(0, self.counts.cumsum())

    def count(self, low: NDArray[np.int64] | int, high: NDArray[np.int64] | int) -> Ints:
        """Returns how many rows have a code from `low` to `high`."""
        before = self._counts_before
        return np.asarray(
            before[self.codes.searchsorted(high, "right")] - before[self.codes.searchsorted(low)]
        )

    def share(self, low: int, high: int) -> float:
        return float(self.count(low, high) / self.size)

    def quantiles(self, levels: Floats) -> Ints:
        """Returns the codes at these quantiles of the numbers, or nothing if there are none."""
        skipped, count = self.count(0, inputs.MISSING), self.count(*TYPES["a number"])
        ranks = skipped + np.floor(levels * (count - 1)) if count else np.empty(0)
        return self.codes[self._counts_before.searchsorted(ranks, "right") - 1]

    def bin_edges(self) -> Ints:
        """Returns the first code of each bin: the types, the deciles and the commonest categories.

        Each such category is a bin of its own. The bins between them hold the other categories.
        """
        deciles = self.quantiles(np.arange(1, _PSI_BINS) / _PSI_BINS) + 1
        common = self.common_categories()
        types = [inputs.MISSING, inputs.FIRST_NUMBER, inputs.FALSE, inputs.TRUE, inputs.MALFORMED]
        texts = [inputs.FIRST_FREE_TEXT, inputs.FIRST_CATEGORY]
        return np.unique(np.concatenate([types, texts, deciles, common, common + 1]))

    def common_categories(self) -> Ints:
        """Returns the codes of the ten commonest categories that have at least 1% of the rows."""
        is_common = (self.codes >= inputs.FIRST_CATEGORY) & (100 * self.counts >= self.size)
        order = np.argsort(-self.counts[is_common], kind="stable")
        return self.codes[is_common][order[:_PSI_BINS]]


def value_sets(reference: Distribution, recent: Codes) -> Ints:
    """Returns the sets to test, as the rows (family, low, high), in order of family.

    A single value is left out only if it is too rare in both to change by enough.
    """
    distinct, counts = np.unique(recent, return_counts=True)
    common = reference.codes[reference.counts >= _MIN_SHARE_CHANGE * reference.size]
    values = np.union1d(distinct[counts >= MIN_EXCESS_ROWS], common)
    cuts = np.unique(reference.quantiles(_QUANTILES)).tolist()
    sets = [(Family.MISSING, inputs.MISSING, inputs.MISSING)]
    sets += [(Family.TYPE, *codes) for codes in TYPES.values()]
    sets += [(Family.VALUE, value, value) for value in values.tolist() if value != inputs.MISSING]
    sets += [(Family.RANGE, inputs.FIRST_NUMBER, cut - 1) for cut in cuts[:1]]
    sets += [(Family.RANGE, cut + 1, _LAST_NUMBER) for cut in cuts[-1:]]
    sets += [(Family.DISTRIBUTION, inputs.FIRST_NUMBER, cut - 1) for cut in cuts[1:]]
    sets += [(Family.DISTRIBUTION, cut + 1, _LAST_NUMBER) for cut in cuts[:-1]]
    return np.array(sets, np.int64)


def clumping(codes: Codes) -> float:
    """Returns how much more often than by chance two rows that are close in time share a value.

    It is kappa = (p_same - p_chance) / (1 - p_chance), over neighboring rows that have a value. An
    input such as the weather is shared by many predictions, which then count as fewer.
    """
    codes = codes[codes != inputs.MISSING]
    shares = np.unique(codes, return_counts=True)[1] / max(len(codes), 1)
    if len(shares) < 2:
        return 0
    chance = shares @ shares
    kappa = (np.mean(codes[1:] == codes[:-1]) - chance) / (1 - chance)
    return max(float(kappa) - _CLUMPING_BY_CHANCE, 0)


def design_effects(kappa: float, totals: Ints, window_buckets: Ints) -> Floats:
    """Returns Kish's design effect, 1 + kappa * (m - 1), where a clump has m of a window's rows."""
    clump_rows = totals * np.minimum(1, _CLUMP_BUCKETS / window_buckets)
    return np.asarray(1 + kappa * np.maximum(clump_rows - 1, 0))


def statistics(counts: Ints, totals: Ints, reference: Distribution, sets: Ints) -> Floats:
    """Returns L for windows of `totals` rows, of which `counts` are in the sets on the last axis.

    It is 0 where the change is too small to matter.
    """
    usual = reference.count(sets[:, 1], sets[:, 2])
    expected = totals * (usual / reference.size)
    matters = np.abs(counts - expected) >= np.maximum(_MIN_SHARE_CHANGE * totals, MIN_EXCESS_ROWS)
    # A value that only gets rarer is tested through the values that take its place.
    has_dwindled = (counts < expected) & (counts > _VANISHED * expected)
    matters &= ~(has_dwindled & (sets[:, 0] == Family.VALUE))
    places = np.nonzero(matters)
    result = np.zeros(counts.shape)
    result[places] = log_likelihood_ratio(
        counts[places],
        np.broadcast_to(totals, counts.shape)[places],
        usual[places[-1]],
        reference.size,
    )
    return result


def log_likelihood_ratio(
    count: Ints, total: Ints | int, other_count: Ints, other_total: Ints | int
) -> Floats:
    """Returns L for two samples, in which `count` of `total` and so on are in a set.

    >>> float(log_likelihood_ratio(np.array(10), 10, np.array(0), 10).round(2))  # 20 ln 2
    13.86
    """
    pooled = _log_likelihood(count + other_count, total + other_total)
    return _log_likelihood(count, total) + _log_likelihood(other_count, other_total) - pooled


def _log_likelihood(count: Ints, total: Ints | int) -> Floats:
    """Returns the binomial log-likelihood at its maximum, where the share is count / total."""
    return _x_log_x(count) + _x_log_x(total - count) - _x_log_x(total)


def _x_log_x(count: Ints | int) -> Floats:
    return np.asarray(count * np.log(np.maximum(count, 1)))


class Scan(NamedTuple):
    """The statistics of one feature, at the end of each of some consecutive buckets."""

    sets: Ints
    values: Floats  # This is indexed by [time, window, set].

    @classmethod
    def of(
        cls, reference: Distribution, kappa: float, codes: Codes, buckets: Ints, times: int
    ) -> "Scan":
        """Tests the rows. `buckets` numbers them so that the first time is the end of bucket 0."""
        sets = value_sets(reference, codes)
        edges = np.unique(np.append(sets[:, 1], sets[:, 2] + 1))
        longest, width = WINDOW_BUCKETS[-1], len(edges) + 1
        # Sums over both axes turn the count of any range in any window into four look-ups.
        cells = (buckets + longest) * width + edges.searchsorted(codes, "right")
        histogram = np.bincount(cells, minlength=(longest + times) * width).reshape(-1, width)
        sums = histogram.cumsum(axis=0).cumsum(axis=1)
        ends = longest + np.arange(times)[:, np.newaxis]
        windows = sums[ends] - sums[ends - WINDOW_BUCKETS]
        below, up_to = edges.searchsorted(sets[:, 1]), edges.searchsorted(sets[:, 2] + 1)
        counts = windows[..., up_to] - windows[..., below]
        totals = windows[..., -1:]
        effects = design_effects(kappa, totals, WINDOW_BUCKETS[:, np.newaxis])
        return cls(sets, statistics(counts, totals, reference, sets) / effects)

    def peaks(self) -> Floats:
        """Returns the highest statistic at any of the times, indexed by [window, family]."""
        peaks = np.zeros((len(Family), len(WINDOW_BUCKETS)))
        np.maximum.at(peaks, self.sets[:, 0], self.values.max(axis=0, initial=0).T)
        return peaks.T

    def evidence(self, limits: Floats) -> Floats:
        """Returns each statistic divided by its limit. Above 1, the feature has changed."""
        return np.asarray(self.values / limits[:, self.sets[:, 0]])


def limits_from(daily_peaks: Floats) -> Floats:
    """Returns the limits by [window, family], given the peaks of each of some normal days."""
    margin = MARGIN * max(1.0, _SETTLED_DAYS / len(daily_peaks)) ** 0.5
    return np.asarray(np.maximum(MIN_STATISTIC, margin * daily_peaks.max(axis=0)))


def change_point(is_in_set: Bools, usual_count: int, usual_total: int) -> int:
    """Returns the row from which on the share in a set is most clearly not the usual one.

    This is the maximum-likelihood estimate of a change point (Hinkley, 1970).
    """
    counts = is_in_set[::-1].cumsum()[::-1]
    totals = np.arange(len(counts), 0, -1)
    return int(log_likelihood_ratio(counts, totals, np.array(usual_count), usual_total).argmax())


def binned_shares(reference: Distribution, codes: Codes, weights: Floats | None = None) -> Floats:
    """Returns the share of each of the reference's bins among these rows.

    The rarer categories all count in the bin that begins at FIRST_CATEGORY.
    """
    edges = reference.bin_edges()
    is_rare = (codes >= inputs.FIRST_CATEGORY) & ~np.isin(codes, reference.common_categories())
    bins = edges.searchsorted(np.where(is_rare, inputs.FIRST_CATEGORY, codes), "right") - 1
    sums = np.bincount(bins, weights, len(edges))
    return np.asarray(sums / sums.sum())


def stability_index(shares: Floats, usual_shares: Floats, row_count: int) -> float:
    """Returns the population stability index, PSI = sum of (share - usual) * ln(share / usual).

    Each bin gets half a row more on both sides, so that an empty one gives a finite index.
    """
    floor = _PSI_PSEUDOCOUNT / row_count
    return float((shares - usual_shares) @ np.log((shares + floor) / (usual_shares + floor)))
