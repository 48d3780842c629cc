"""The cost's interval holds the truth, and a threshold is advised only on good grounds."""

import numpy as np
import pytest
from scipy.stats import chi2

from evald.times import DAY, HOUR
from metrics_core import Confusion, CostMatrix, Pairs, cost_interval
from tests.core.rival_traffic import COSTS
from tests.estimates.late_labels import QUICK, Feed, payments, uniform
from tests.estimates.samples import advised, interval_coverage


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def with_errors(errors, pairs):
    confusion = Confusion(2)
    confusion.add(Pairs(np.zeros(pairs, int), np.arange(pairs) < errors))
    return confusion


@pytest.mark.parametrize("pairs", [100, 1500, 18_000])
def test_the_interval_holds_the_truth(rng, pairs):
    assert interval_coverage(rng, pairs, 500) >= 0.9


@pytest.mark.parametrize("errors", [0, 3, 40])
def test_rare_errors_of_one_size_get_the_exact_poisson_interval(errors):
    interval = cost_interval(with_errors(errors, 10**5), CostMatrix.zero_one(2), 1)
    exact = np.nan_to_num(chi2.ppf([0.025, 0.975], [2 * errors, 2 * errors + 2]) / 2)
    assert [interval.low * 1e5, interval.high * 1e5] == pytest.approx(exact, rel=0.01, abs=0.02)


def test_common_errors_get_the_binomial_one_and_a_fee_or_a_gain_only_moves_it():
    confusion, costs = with_errors(5000, 10_000), 1 - np.eye(2)
    for fee in (0, 100, -3):
        interval = cost_interval(confusion, CostMatrix(costs + fee), 0)
        assert (interval.low - fee, interval.high - fee) == pytest.approx(
            (0.4902, 0.5098), abs=3e-4
        )


def test_a_window_with_no_errors_allows_for_the_losses_of_the_past(rng):
    rows = payments(rng, 0, DAY, 5000, bad=QUICK)
    calm = payments(rng, DAY + HOUR, DAY + 3 * HOUR, 1200, bad=QUICK, risk=-12)
    figures = Feed(rows + calm, windows=["1h"]).at(DAY + 3 * HOUR)
    assert figures("evald_expected_cost") == figures("evald_expected_cost_low") == 0
    assert figures("evald_expected_cost_high") > rows.cost


@pytest.mark.parametrize("pairs", [500, 4000])
def test_the_best_threshold_is_seldom_told_to_move(rng, pairs):
    assert advised(rng, pairs, 100) <= 0.05


def test_a_poor_threshold_is_told_to_move(rng):
    assert advised(rng, 5000, 20, threshold=0.5, costs=COSTS) >= 0.9


def test_advice_waits_for_a_window_whose_labels_are_in(rng):
    rows = payments(rng, 0, 14 * DAY, 4000, bad=uniform(0, 5 * DAY), threshold=0.6)
    old = {"name": "old", "length": "7d", "by": "prediction", "delay": "5d"}
    figures = Feed(rows, windows=["2d", old]).at(14 * DAY)
    assert figures("evald_label_maturity", window="2d") == pytest.approx(0.2, abs=0.03)
    assert figures.label_values("evald_best_threshold", "window") == {"old"}
    assert figures.label_values("evald_threshold_cost", "window") == {"old"}
    assert figures("evald_best_threshold") == pytest.approx(5 / (5 + 15 + np.exp(3.5)), abs=0.04)


def test_none_is_advised_beside_a_third_decision_or_during_an_incident(rng):
    calm = payments(rng, 0, 3 * DAY, 5000, bad=QUICK, threshold=0.6)
    rows = calm + payments(rng, 3 * DAY, 4 * DAY, 5000, bad=QUICK, threshold=0.9, risk=-1)
    assert not Feed(rows, decisions=["review"]).at(3 * DAY).series("evald_best_threshold")
    before = {"name": "before", "length": "24h", "by": "prediction", "delay": "24h"}
    feed = Feed(rows, windows=["24h", before])
    assert feed.at(3 * DAY).label_values("evald_best_threshold", "window") == {"24h", "before"}
    figures = feed.at(3 * DAY + 8 * HOUR)
    assert figures("evald_cost_spike") == 1
    assert figures.label_values("evald_best_threshold", "window") == {"before"}
