import numpy as np
import pytest

from evald import limits
from tests.simulation.rig import Rig, outcome, prediction


def test_slices_are_capped_and_add_up_to_the_whole():
    events = [prediction(0, n, n % 7 / 7, shop=f"shop {n % 300}") for n in range(900)]
    rig = Rig(windows=["all"], slices=["shop"]).send(*events, *(outcome(1, n) for n in range(900)))
    figures = rig.restart().figures()
    assert len(figures.series("evald_slice_pairs")) == limits.SLICE_VALUES + 1
    assert figures("evald_slice_pairs", value="(other)") == 600
    assert sum(figures.series("evald_slice_cost").values()) == figures("evald_cost") > 0


def test_the_threshold_is_chosen_on_the_older_half_and_judged_on_the_newer():
    chance = np.random.default_rng(1)
    scores, amounts = chance.random(400).round(3), chance.lognormal(1, 1, 400)
    truth = chance.random(400) < scores
    events = []
    for n in range(400):
        at = 0 if n < 200 else 30
        events += [prediction(at, n, scores[n], amount=amounts[n]), outcome(at, n, int(truth[n]))]
    cost = [{"actual": 1, "predicted": 0, "per_amount": 1}]
    windows = ["1m", "all", {"name": "last", "pairs": 400}]
    figures = Rig(cost=cost, windows=windows).send(*events).restart().figures()

    def mean_cost(threshold, part):
        flagged = scores >= threshold
        return ((flagged & ~truth) + (~flagged & truth) * amounts)[part].mean()

    older, newer = slice(200), slice(200, None)
    for window in ("1m", "all", "last"):
        best = figures("evald_best_threshold", window=window)
        assert mean_cost(best, older) == pytest.approx(min(mean_cost(t, older) for t in scores))
        saving = mean_cost(0.5, newer) - mean_cost(best, newer)
        assert figures("evald_best_threshold_saving", window=window) == pytest.approx(saving)
        change = np.mean(scores[newer] >= best) - np.mean(scores[newer] >= 0.5)
        assert figures("evald_best_threshold_positive_change", window=window) == pytest.approx(
            change
        )
        at_half = figures("evald_threshold_cost", window=window, threshold="0.5")
        assert at_half == pytest.approx(mean_cost(0.5, slice(None)))
