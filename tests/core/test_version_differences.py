"""The difference in cost between two versions, and how often its 95% interval covers the truth."""

import numpy as np
import pytest

from metrics_core import Confusion, Keyed, KeyedSums, Pairs, paired, unpaired
from tests.core.random_pairs import draw, holding
from tests.core.rival_traffic import COSTS, RIVALS, coverage

RUNS = 2000
TOO_WIDE = "10% canary, half the misses"


def mean_cost(pairs, decisions):
    cell = pairs.actual, decisions
    paid = COSTS.fixed[cell] + COSTS.per_amount[cell] * pairs.amount
    return np.average(paid, weights=pairs.weight)


def on_the_same_events(pairs, challenger, champion):
    keys = np.ravel_multi_index((pairs.actual, challenger, champion), (2, 2, 2))
    joint = holding(KeyedSums(), Keyed(keys, pairs.weight, pairs.amount))
    return paired(*np.unravel_index(joint.keys, (2, 2, 2)), joint.counts, joint.sums, COSTS)


def on_different_events(challenger, champion):
    return unpaired(holding(Confusion(2), challenger), holding(Confusion(2), champion), COSTS)


def test_the_difference_is_the_challengers_cost_less_the_champions():
    pairs = draw(4000, np.random.default_rng(0))
    ours, theirs = pairs[:1000], pairs[1000:]
    expected = mean_cost(ours, ours.predicted) - mean_cost(theirs, theirs.predicted)
    assert on_different_events(ours, theirs).value == pytest.approx(expected)
    eager = pairs.scores[:, 0] >= 0.1
    expected = mean_cost(pairs, eager.astype(int)) - mean_cost(pairs, pairs.predicted)
    assert on_the_same_events(pairs, eager, pairs.predicted).value == pytest.approx(expected)


@pytest.mark.parametrize("name", [name for name in RIVALS if name != TOO_WIDE])
def test_with_500_errors_the_coverage_is_93_to_97_percent(name):
    given, covered = coverage(RIVALS[name], errors=500, runs=RUNS)
    assert given > 0.99
    assert 0.93 <= covered <= 0.97


def test_the_coverage_holds_with_weighted_pairs():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        pairs = draw(2000, rng)
        rival = rng.permuted([pairs.predicted, rng.random(2000) < 0.5], axis=0)  # equally good
        both = on_different_events(pairs[:1000], pairs[1000:]), on_the_same_events(pairs, *rival)
        covered.append([result.low <= 0 <= result.high for result in both])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.02)


@pytest.mark.parametrize(
    ("name", "errors", "tail", "least", "most"),
    [
        pytest.param(TOO_WIDE, 500, 1.2, 0.97, 1, id="a small, better canary: too wide"),
        pytest.param("shadow, 40% fewer misses", 50, 1.2, 0.8, 0.93, id="few errors: too narrow"),
        pytest.param("shadow, 40% fewer misses", 500, 2, 0.8, 0.93, id="heavier tail: too narrow"),
    ],
)
def test_the_coverage_is_off_in_the_documented_cases(name, errors, tail, least, most):
    """These are the cases that docs/methods/arithmetic.md warns of."""
    _, covered = coverage(RIVALS[name], errors, runs=500, tail=tail)
    assert least < covered <= most


def test_under_twenty_errors_there_is_no_interval():
    pairs = Pairs([0] * 1000, np.arange(1000) < 19)
    right = np.zeros(1000, int)
    for difference in (
        on_the_same_events(pairs, pairs.predicted, right),
        on_different_events(pairs, Pairs(right, right)),
    ):
        assert difference.value == pytest.approx(5 * 19 / 1000)
        assert (difference.low, difference.high) == (None, None)


def test_a_canary_without_errors_is_better_once_it_has_enough_pairs():
    champion = Pairs([0] * 10_000, np.arange(10_000) < 500)
    assert on_different_events(Pairs([0] * 1000, [0] * 1000), champion).high < 0
    assert on_different_events(Pairs([0] * 20, [0] * 20), champion).high is None
    assert on_different_events(Pairs([], []), champion) is None
