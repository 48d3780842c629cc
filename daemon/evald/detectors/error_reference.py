"""Predicts how many costly errors a set of predictions should have shown by a given time.

An error is counted in the bucket of the prediction that made it. So labels that arrive in a burst,
in office hours or as a backfill add no more than those predictions were always going to show.

    final count = seasonal rate (pattern.py) × exposure
    expected count = final count × share of the labels that has arrived (delays.py)

Nobody knows that share for certain, so there are two estimates. The *high* one is for finding a
rise, which labels that come early must not imitate. The *likely* one is for a recovery and for the
excess cost, and it allows for labels that are missing. docs/methods has the whole model.

Terms:

- A *counter* is a series of errors that is watched, such as those of one cell (counters.py).
- A *cell* is one combination of a decision and a true class.
- *Exposure* is what a rate is multiplied by: the weight of the predictions, or the time.
- A *band* is a range of label delays, and the *horizon* is the longest delay that is counted.
- An error's *loss* is its cost plus any gain that the right answer would have brought.
- A bucket's *maturity* is the share of its final labels, or errors, that has arrived.
- A *scan* is a grid of windows and evaluation times (scan.py).
- In the history's rows, `count` is a number of events and `w` is the sum of their weights.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evald.config.monitor import Monitor
from evald.detectors.counters import NET_ROW, TOTAL_ROW, Counters, Losses
from evald.detectors.delays import LabelDelays
from evald.detectors.pattern import SHORT_SPAN, TINY, fit_pattern
from evald.detectors.reference_period import BucketRange, ReferencePeriod, TooLittleHistoryError
from evald.detectors.scan import MIN_EVENTS, Scan
from evald.model.changes import Censoring
from evald.model.tables import Bools, Floats, Ints, row_count, select, stack
from evald.summaries.history.history import History
from evald.summaries.history.scales import NO_OCTAVE, NO_SCORE
from evald.summaries.history.sums import Sums
from evald.summaries.history.tables import LABELED_SCORES, LABELS, SCORES
from evald.times import DAY, HOUR
from metrics_core.cohorts import divided

MIN_LABELS = 1000  # So many labels are enough to learn from, even if few of them are errors.

# Batches and office hours move a label by up to this much, so the high estimate allows for it.
_BATCH_PERIOD = DAY
_FIRST_LABELS_QUANTILE = 0.005
_MOST_LABELS_QUANTILE = 0.9
_ALL_LABELS_QUANTILE = 0.99
# The timing is as usual if the errors that came before any should are under this share of the rise.
_MAX_PREMATURE_SHARE_OF_EXCESS = 0.05
_CONTROL_MARGIN_STDERRS = 2
_MAX_ERROR_DELAY_OVER_LABELS = 2  # Errors that are slower than this come by a route of their own.
# A bucket is an outage of the feed if it was due so many labels, and got under this share of them.
_MIN_LABELS_DUE_FOR_OUTAGE = 2 * MIN_EVENTS
_OUTAGE_SHARE = 0.25
_MIN_LOG_LIKELIHOOD_RATIO = 3  # These are odds of 20 to 1 that a cell follows the volume.
NEARLY_A_DAY = 20 * HOUR  # A window of this length holds the usual mix of hours.
_MAX_AMOUNT_SCALE = 16  # One huge amount must not multiply a bucket's exposure without limit.
_MAX_HOURLY_SPAN = 365 * DAY  # `expected_reports` reads no more than this by the hour.


@dataclass(frozen=True)
class Observations:
    """The history that a scan covers."""

    scan: Scan
    predictions: Sums  # These were served, and their truth can be observed.
    labels: Sums  # These are priced, and lie within the horizon.
    errors: Sums  # These are the rows that `Counters.values` takes.
    volume: Floats  # The weight of the predictions in each bucket.
    traffic_share: Floats  # Their share of all the served predictions in each bucket.
    amount_scale: Floats  # The mean amount of all those, as a multiple of the usual one.

    def part(self, is_included: dict[str, Bools]) -> "Observations":
        """Returns a part of the traffic, given a mask for each of the three tables by its name."""
        tables = {name: select(getattr(self, name), mask) for name, mask in is_included.items()}
        predictions = tables["predictions"]
        volume = self.scan.buckets.series(predictions, predictions["w"])
        return Observations(
            self.scan,
            **tables,
            volume=volume,
            traffic_share=self.traffic_share * divided(volume, self.volume),
            amount_scale=self.amount_scale,
        )

    @property
    def tables(self) -> dict[str, Sums]:
        return {"predictions": self.predictions, "labels": self.labels, "errors": self.errors}

    def of_version(self, version: int) -> "Observations":
        return self.part({name: rows["version"] == version for name, rows in self.tables.items()})


class ErrorCounts(NamedTuple):
    """Counts of errors, with the shape (counters, windows, evaluation times)."""

    observed: Floats
    expected: Floats

    @property
    def excess(self) -> Floats:
        return self.observed - self.expected


class ErrorReference:
    """The errors that are normal for a monitor. Its arrays have one row for each counter."""

    def __init__(
        self, history: History, monitor: Monitor, period: ReferencePeriod, horizon: int
    ) -> None:
        """Fits the reference, or raises TooLittleHistoryError."""
        self.period = period
        self.losses = Losses(monitor)
        self.history = history
        self.decision_count = len(monitor.all_decisions)
        self.alert_sharers = monitor.alert_sharers
        # With a default label only exceptions are reported, so the number of labels says nothing
        # about the health of the feed.
        self._labels_every_class = monitor.default_label is None

        self.predictions = served_and_uncensored(period.read(history, SCORES))
        volume = period.series(self.predictions, self.predictions["w"])
        labels = period.read(history, LABELS)
        if not (period.is_long_enough and volume.any() and row_count(labels)):
            raise TooLittleHistoryError
        self._delays = LabelDelays(monitor, period, self.predictions, labels, horizon)
        labels = self.losses.priced(self._delays.usable(labels))
        is_error = self.losses.is_costly[labels["cell"]]
        if labels["count"] @ is_error < MIN_EVENTS and labels["count"].sum() < MIN_LABELS:
            raise TooLittleHistoryError

        errors = self._delays.usable(self._errors(labels, period))
        normal = select(errors, period.is_normal[(errors["bucket"] - period.start) // period.width])
        normal = normal if row_count(normal) else errors
        self.counters = Counters(
            monitor,
            select(normal, ~normal["is_scored"]),
            select(normal, normal["is_scored"]),
            self.predictions,
        )
        self._usual_amount = self._typical_amount(volume)
        self._fit_counters(normal)
        self._fit_delays(labels, normal, volume)
        self._fit_patterns(labels, errors, volume)
        self._fit_costs(labels, volume)

    def observe(self, scan: Scan) -> Observations:
        """Reads what a scan covers, for all served traffic."""
        predictions = served_and_uncensored(scan.read(self.history, SCORES))
        labels = self.losses.priced(scan.read(self.history, LABELS))
        labels = select(labels, labels["band"] < len(self._delays.band_limits))
        volume = scan.buckets.series(predictions, predictions["w"])
        return Observations(
            scan,
            predictions,
            labels,
            self._errors(labels, scan.buckets, scan.floor, bool(self.counters.is_of_scores.any())),
            volume,
            traffic_share=np.sign(volume),
            amount_scale=self._amount_scale(scan.buckets, predictions, volume),
        )

    def high_counts(self, observations: Observations) -> ErrorCounts:
        """Returns the counts with the highest expected count that needs no rise to explain it.

        The final count is the higher of those per prediction and per unit of time, since fraud may
        be steady while honest traffic swings. It grows if more predictions got labels than usual.
        """
        scan = observations.scan
        by_bucket = [self.final_by_bucket(observations)]
        if self._may_be_steady.any():
            rates = np.zeros(by_bucket[0].shape)
            rates[self._may_be_steady] = self._per_time.rates(scan.buckets.times)
            exposure = self._amount_factors(observations) * observations.traffic_share * scan.width
            by_bucket.append(rates * exposure)
        observed = self._observed(observations)
        expected = final = np.maximum.reduce([scan.sums(series) for series in by_bucket])

        delays = self._delays.band_limits
        if self._band_shares[:, delays > _BATCH_PERIOD].any():
            early = delays - _BATCH_PERIOD
            on_time = [scan.sums(series, early, self._band_shares) for series in by_bucket]
            counts = ErrorCounts(observed, np.maximum.reduce(on_time))
            expected = self._if_labels_came_faster(observations, counts, final)
        if self._labels_every_class:
            volume = observations.volume[None]
            arrived = self._label_weight(observations) / self._label_coverage
            expected = expected * divided(arrived, scan.sums(volume)).clip(1)
            if self._errors_come_with_labels:
                # The net loss opens no incident, so it needs no allowance for early errors.
                net = [series[NET_ROW, None] for series in by_bucket]
                shares = np.vstack(
                    [self._label_band_shares, self._band_shares[[NET_ROW] * len(net)]]
                )
                due, *on_time = scan.sums(np.vstack([volume, *net]), delays, shares)
                expected[NET_ROW] = np.maximum.reduce(on_time) * divided(arrived[0], due).clip(1)
        return ErrorCounts(observed, expected)

    def likely_counts(self, observations: Observations) -> ErrorCounts:
        """Returns the counts that are expected at the usual delays, for the labels that did arrive.

        They are scaled by min(1, labels arrived / labels due), so that a stalled feed does not
        look like a recovery.
        """
        scan, delays = observations.scan, self._delays.band_limits
        expected = scan.sums(self.final_by_bucket(observations), delays, self._band_shares)
        if self._labels_every_class:
            due = scan.sums(observations.volume[None], delays, self._label_band_shares)
            arrived = self._label_weight(observations) / self._label_coverage
            expected *= divided(arrived, due).clip(0, 1)
        return ErrorCounts(self._observed(observations), expected)

    def final_counts(self, observations: Observations) -> Floats:
        """Returns the counts that are expected once all labels have arrived."""
        return observations.scan.sums(self.final_by_bucket(observations))

    def dispersion(self, lengths: Ints) -> Floats:
        """Returns each counter's variance / mean in windows of these lengths.

        Errors that follow a timetable are steadier than chance, but only over whole days, because
        the timetable moves, as when the clocks change.
        """
        least = lengths < NEARLY_A_DAY
        return np.asarray(np.maximum(self._dispersion[:, None, None], least))

    def rate_variance(self, lengths: Ints) -> Floats:
        """Returns the relative variance of each counter's rate, in windows of these lengths.

        From three hours to a day, it is interpolated in the logarithm of the length. Beyond a day
        it falls as 1 / sqrt(days), and not as 1 / days, since a bad day is often followed by
        another. The reference is an estimate too, which adds dispersion / errors learned from.
        """
        short, whole_day = (variance[:, None, None] for variance in self._rate_variances)
        toward_day = np.log(lengths.clip(SHORT_SPAN, DAY) / SHORT_SPAN) / np.log(DAY / SHORT_SPAN)
        variance = (short + (whole_day - short) * toward_day) / np.sqrt((lengths / DAY).clip(1))
        of_estimate = self._dispersion / self._learned_counts.clip(1)
        return np.asarray(variance + of_estimate[:, None, None])

    def recovery_lag(self, row: int) -> int:
        """Returns the least age of the predictions whose errors can show a counter's recovery.

        If errors come with the other labels, those show how many are in. Otherwise the quiet before
        a batch would pass for a recovery, and so would the usual errors of a quick cell.
        """
        if self._errors_come_with_labels:
            return self.delay_of_first_labels
        if self.counters.keys[row].cell < 0:
            return min(self.median_delay + _BATCH_PERIOD, self.delay_of_all_labels)
        all_labels = self._delays.quantiles(self._band_shares, _ALL_LABELS_QUANTILE)[row]
        return int(min(self._first_delays[row] + _BATCH_PERIOD, all_labels))

    def expected_reports(self, start: int, end: int) -> tuple[float, float]:
        """Returns how many labels should arrive between two times, and what they should cost.

        This convolves the earlier predictions with the distribution function F of the delay. A
        prediction made at the time t contributes F(end - t) - F(start - t).

        A *report* is a label that was sent, unlike a default label. With a default label, these
        values are exported for comparison with the reports that did arrive.
        """
        delays = np.append(0, self._delays.band_limits)
        first = max(start - int(delays[-1]), 0)
        hourly_span = min(end - first, _MAX_HOURLY_SPAN)
        predictions = served_and_uncensored(self.history.around(SCORES, first, end, hourly_span))
        # Predictions are taken to be half an hour into their bucket, the middle of an hourly one.
        predicted_at = np.minimum(predictions["bucket"] + HOUR // 2, end)
        ages = np.array([[start], [end]]) - predicted_at

        def predictions_reported(band_shares: Floats) -> float:
            by_start, by_end = np.interp(ages, delays, np.append(0, band_shares.cumsum()))
            return float(predictions["w"] @ (by_end - by_start))

        return (
            predictions_reported(self._label_band_shares[0]) * self._reports_per_prediction,
            predictions_reported(self._band_shares[NET_ROW]) * self._cost_per_prediction,
        )

    def _errors(
        self, labels: Sums, buckets: BucketRange, floor: int = 0, with_scores: bool = True
    ) -> Sums:
        """Returns the costly errors among priced labels, and then the same errors by their scores.

        The history keeps the scores of labels only by the hour.
        """
        columns = ("bucket", "version", "decision", "cell", "band", "count", "w", "wa", "loss")

        def costly(rows: Sums, is_scored: bool) -> Sums:
            size = row_count(rows)
            return {name: rows[name] for name in columns} | {
                "octave": rows.get("octave", np.zeros(size, np.int64)),
                "bin": rows.get("bin", np.full(size, NO_SCORE)),
                "is_scored": np.full(size, is_scored),
            }

        parts = [costly(select(labels, self.losses.is_costly[labels["cell"]]), is_scored=False)]
        if with_scores and buckets.width == HOUR:
            rows = buckets.read(self.history, LABELED_SCORES, floor)
            is_wanted = rows["served"] & self.losses.is_costly[self.losses.cells(rows)]
            is_wanted &= rows["band"] < len(self._delays.band_limits)
            parts.append(costly(self.losses.priced(select(rows, is_wanted)), is_scored=True))
        return stack(parts)

    def _observed(self, observations: Observations) -> Floats:
        """Returns each counter in each window."""
        errors = observations.errors
        values = self.counters.values(errors)
        observed = observations.scan.label_sums(errors, values)
        if np.array_equal(errors["w"], errors["count"]) and np.all(self._weight_per_error == 1):
            return observed
        # One heavy weight is not a rise, and neither is a larger sample with lighter weights.
        weights = divided(errors["w"], errors["count"]) / self._weight_per_error[:, None]
        weights[NET_ROW] = 1  # A loss already includes its weight.
        return np.minimum(observed, observations.scan.label_sums(errors, values * weights))

    def _label_weight(self, observations: Observations) -> Floats:
        return observations.scan.label_sums(observations.labels, observations.labels["w"][None])

    def final_by_bucket(self, observations: Observations) -> Floats:
        """Returns the counts that are expected in the end, as (counters, buckets)."""
        rates = self._per_prediction.rates(observations.scan.buckets.times)
        return np.asarray(rates * observations.volume * self._amount_factors(observations))

    def _amount_factors(self, observations: Observations) -> Floats:
        return self.counters.amount_factors(observations.amount_scale)

    def _if_labels_came_faster(
        self, observations: Observations, on_time: ErrorCounts, final: Floats
    ) -> Floats:
        """Returns the expected counts if labels have become as fast as the evidence allows.

        For young predictions, five times the speed looks like five times the errors. So the whole
        final count is expected, unless one of two things shows that the labels are no faster.
        """
        control_is_on_time = (
            final * self._maturity_of_right_answers(observations) <= on_time.expected
        )

        # If a counter's labels never come in the first days, faster ones would come in those days.
        errors = observations.errors
        is_premature = self._delays.band_limits[errors["band"]] < self._first_delays[:, None]
        values = self.counters.values(errors) * is_premature
        premature = observations.scan.label_sums(errors, values)
        is_on_time = premature < _MAX_PREMATURE_SHARE_OF_EXCESS * on_time.excess
        is_on_time &= self._first_delays[:, None, None] > 2 * _BATCH_PERIOD
        # The net loss opens no incident, so it needs no protection.
        is_on_time[NET_ROW] = True
        return np.where(is_on_time | control_is_on_time, on_time.expected, final)

    def _maturity_of_right_answers(self, observations: Observations) -> Floats:
        """Returns an upper bound on the maturity of the right answers in each counter's classes.

        Caught and missed frauds are reported by the same means, so the caught ones are a control
        for the speed. Where too few are expected to tell, the bound is 1.
        """
        scan, labels, counters = observations.scan, observations.labels, self.counters
        class_of_cell = np.arange(counters.cell_weights.shape[1]) // self.decision_count
        is_single_cell = np.array([key.cell >= 0 for key in counters.keys])
        classes = class_of_cell[[key.cell for key in counters.keys if key.cell >= 0]]
        right_cells = classes * self.decision_count + classes
        arrived = scan.label_sums(labels, (labels["cell"] == right_cells[:, None]) * labels["w"])
        unit = self._weight_per_label
        # This is the score bound of a Poisson count, in labels of the mean weight.
        at_most = unit * (np.sqrt(arrived.clip(0) / unit + 1) + _CONTROL_MARGIN_STDERRS / 2) ** 2
        final = scan.sums(self._final_rates[right_cells, None] * observations.volume)
        by_cell = divided(at_most, final, 1).clip(max=1)
        shares = np.repeat(by_cell.max(axis=0)[None], len(counters.keys), axis=0)
        shares[is_single_cell] = by_cell
        return shares

    def _typical_amount(self, volume: Floats) -> float:
        """Returns the median over the predictions of their bucket's mean amount, or 0."""
        if not self.losses.depends_on_amount.any():
            return 0
        means = divided(self.period.series(self.predictions, self.predictions["wa"]), volume)
        return float(np.quantile(means, 0.5, weights=volume.clip(0), method="inverted_cdf"))

    def _amount_scale(self, buckets: BucketRange, predictions: Sums, volume: Floats) -> Floats:
        """Returns each bucket's mean amount over the usual one, or 1 if amounts are not known."""
        amounts = buckets.series(predictions, predictions["wa"])
        scale = divided(amounts, volume * self._usual_amount * (amounts > 0), 1)
        return scale.clip(1 / _MAX_AMOUNT_SCALE, _MAX_AMOUNT_SCALE)

    def _fit_counters(self, errors: Sums) -> None:
        """Learns the mean weight and loss of what each counter counts."""
        counters = self.counters
        values = counters.values(errors)
        self._learned_counts = counts = values.sum(axis=1)
        mean_weight = divided(errors["w"].sum(), errors["count"].sum(), 1)
        weights = values @ divided(errors["w"], errors["count"])
        self._weight_per_error = divided(weights, counts * (weights > 0), mean_weight)
        # This is the loss that one unit of each counter stands for.
        weights = counters.cell_weights
        nominal = divided((weights > 0) @ counters.cell_prices, weights.sum(axis=1))
        self.loss_per_error = divided((values != 0) @ errors["loss"], counts, nominal).clip(0)
        self.capped_loss_per_error = divided(
            (values != 0) @ counters.capped_loss(errors), counts, nominal
        ).clip(0)

    def _fit_delays(self, labels: Sums, errors: Sums, volume: Floats) -> None:
        """Mixes the cells' delay curves into one for all labels, and one for each counter."""
        delays, counters = self._delays, self.counters
        cell_count = len(delays.final_weights)
        arrived_weights = np.bincount(labels["cell"], labels["w"], cell_count)
        # Labels may come for a decision that is censored, and so has no exposure in the curves.
        final_weights = np.maximum(delays.final_weights, arrived_weights)
        self._final_rates = final_weights / volume.sum()
        # This is the share of the predictions that ever get a label.
        self._label_coverage = max(float(self._final_rates.sum()), TINY)
        self._weight_per_label = float(divided(labels["w"].sum(), labels["count"].sum(), 1))
        self._label_band_shares = _normalized(final_weights[None] @ delays.band_shares)

        # A cell's part in a counter is what it has shown so far, developed to its final size.
        self._development = divided(final_weights, arrived_weights)
        shown = [np.bincount(errors["cell"], one, cell_count) for one in counters.values(errors)]
        parts = (np.array(shown) * self._development).clip(0) + TINY * counters.cell_weights
        self._band_shares = _normalized(parts @ delays.band_shares)
        self._first_delays = delays.quantiles(self._band_shares, _FIRST_LABELS_QUANTILE)

        # Windows end at these delays. They ignore cells with too few errors to show a curve.
        counts = self._learned_counts * counters.is_cell
        curves = self._band_shares[counters.is_cell & (counts >= min(MIN_EVENTS, counts.max()))]
        self.delay_of_first_labels = int(delays.quantiles(curves, _FIRST_LABELS_QUANTILE).min())
        self.median_delay = int(delays.quantiles(curves, 0.5).max())
        self.delay_of_most_labels = int(delays.quantiles(curves, _MOST_LABELS_QUANTILE).max())
        self.delay_of_all_labels = int(delays.quantiles(curves, _ALL_LABELS_QUANTILE).max())

        # Where this holds, the labels of all cells together show how many of the errors are in.
        of_labels = delays.quantiles(self._label_band_shares, _MOST_LABELS_QUANTILE)[0]
        of_quickest_cell = delays.quantiles(curves, _MOST_LABELS_QUANTILE).min()
        self._errors_come_with_labels = self._labels_every_class and (
            self.delay_of_most_labels
            <= min(_MAX_ERROR_DELAY_OVER_LABELS * of_labels, of_quickest_cell + _BATCH_PERIOD)
        )

    def _fit_patterns(self, labels: Sums, errors: Sums, volume: Floats) -> None:
        """Fits both patterns, with exposures scaled by the share of errors that has arrived."""
        period = self.period
        maturity = self._usable_maturity(labels, errors, volume)
        counts = period.series(errors, self.counters.values(errors)) * (maturity > 0)
        scale = self._amount_scale(period, self.predictions, volume)
        exposure = maturity * self.counters.amount_factors(scale)
        self._per_prediction = pattern = fit_pattern(counts, exposure * volume, period)
        self._dispersion = pattern.dispersion.copy()
        self._rate_variances = np.array([pattern.daily_variance, pattern.whole_day_variance])

        # A cell may be steady unless a likelihood-ratio test shows that it follows the volume more
        # closely than the volume's square root. A counter may be if any of its cells may.
        follows, follows_root = (
            _log_likelihood(counts, exposure * volume**power) for power in (1, 0.5)
        )
        is_steady_cell = self.counters.is_cell & (
            follows < follows_root + _MIN_LOG_LIKELIHOOD_RATIO
        )
        weights = self.counters.cell_weights
        self._may_be_steady = rows = weights @ weights[is_steady_cell].sum(axis=0) > 0
        if rows.any():
            time_exposure = exposure[rows] * np.sign(volume) * period.width
            self._per_time = pattern = fit_pattern(counts[rows], time_exposure, period)
            # An exposure that does not suit the stream counts its own misfit as noise.
            self._dispersion[rows] = np.minimum(self._dispersion[rows], pattern.dispersion)
            self._rate_variances[:, rows] = np.minimum(
                self._rate_variances[:, rows], [pattern.daily_variance, pattern.whole_day_variance]
            )
        # The errors with large amounts or unusual scores are too few to show how their days differ,
        # but they share the hard days of the total.
        is_subset = self.counters.is_of_scores | (self.counters.min_octaves > 0)
        of_total = self._rate_variances[:, [TOTAL_ROW]] * is_subset
        self._rate_variances = np.maximum(self._rate_variances, of_total)

    def _usable_maturity(self, labels: Sums, errors: Sums, volume: Floats) -> Floats:
        """Returns the share of errors that has arrived, as (counters, buckets).

        It is 0 where a bucket is not to be learned from.
        """
        period, counters = self.period, self.counters
        maturity = self._delays.maturity(self._band_shares)
        if self._labels_every_class:
            maturity[:, self._is_label_outage(labels, volume)] = 0
        # A full bucket of the history drops its octaves, and migrated state has no scores.
        lacks_amounts = period.series(labels, labels["octave"] == NO_OCTAVE) > 0
        maturity[np.ix_(counters.min_octaves > 0, lacks_amounts)] = 0
        lacks_scores = period.series(errors, errors["count"] * (1 - 2 * errors["is_scored"])) > 0
        maturity[np.ix_(counters.is_of_scores, lacks_scores)] = 0
        return maturity

    def _is_label_outage(self, labels: Sums, volume: Floats) -> Bools:
        """Finds the buckets that were due over 20 labels, and got under a quarter of them.

        In those it was the feed that stopped, and not the errors.
        """
        maturity = self._delays.maturity(self._label_band_shares)[0]
        weight_due = volume * self._label_coverage * maturity
        is_short = self.period.series(labels, labels["w"]) < weight_due * _OUTAGE_SHARE
        is_many = weight_due > _MIN_LABELS_DUE_FOR_OUTAGE * self._weight_per_label
        return np.asarray(is_many & is_short)

    def _fit_costs(self, labels: Sums, volume: Floats) -> None:
        """Learns the normal cost and loss, per prediction and per event that is evaluated."""
        is_seen = self.counters.is_cell & (self._learned_counts > 0)
        errors = self._per_prediction.rates(self.period.times)[is_seen] @ volume
        loss_per_prediction = errors @ self.loss_per_error[is_seen] / volume.sum()
        # The part of the cost that is not a loss is mostly the gain of right answers.
        per_prediction = self._development[labels["cell"]] / volume.sum()
        other_cost = (labels["cost"] - labels["loss"]) @ per_prediction
        self._cost_per_prediction = float(loss_per_prediction + other_cost)
        self._reports_per_prediction = float(labels["count"] @ per_prediction)

        evaluated_share = self._label_coverage if self._labels_every_class else 1
        self.loss_per_event = float(loss_per_prediction / evaluated_share)
        self.cost_per_event = self._cost_per_prediction / evaluated_share


def served_and_uncensored(predictions: Sums) -> Sums:
    """Returns the predictions that were acted on, and whose truth can be observed.

    A prediction is *censored* if its decision hides the truth, as when a payment is blocked.
    """
    is_uncensored = predictions["censoring"] != Censoring.CENSORED
    return select(predictions, predictions["served"] & is_uncensored)


def _normalized(weights: Floats) -> Floats:
    return divided(weights, weights.sum(axis=-1, keepdims=True))


def _log_likelihood(counts: Floats, exposure: Floats) -> Floats:
    """Returns each row's multinomial log-likelihood, Σ count × ln(exposure / total exposure).

    It is higher the more closely the counts follow the exposure, and so compares two exposures.
    """
    return np.asarray((counts * np.log(_normalized(exposure).clip(TINY))).sum(axis=1))
