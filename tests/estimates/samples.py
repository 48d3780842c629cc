"""Single windows of fraud traffic with a known truth, for intervals and threshold advice."""

import numpy as np

from metrics_core import Confusion, CostMatrix, Evaluation, Pairs, advise, cost_interval
from tests.core.rival_traffic import COSTS, FALSE_ALARMS, MISSES, draw_cells, miss_cost

FIXED_COSTS = CostMatrix([[0, 5], [125, 0]])
BEST_THRESHOLD = 5 / (5 + 125)


def _confusion(rng, pairs, tail):
    shares = [1 - FALSE_ALARMS - MISSES, FALSE_ALARMS, MISSES, 0]
    counts, sums = draw_cells(pairs, shares, [0, 0, 1, 1], rng, tail)
    return Confusion.from_sums(counts.reshape(2, 2), sums.reshape(2, 2, 5))


def interval_coverage(rng, pairs, runs, tail=1.2, past_misses=50):
    """The loss size is that of so many earlier misses."""
    truth, held = MISSES * miss_cost(tail) + 5 * FALSE_ALARMS, 0
    for _ in range(runs):
        past = 15 + rng.lognormal(4, tail, past_misses)
        sizes = [[0, 5], [past @ past / past.sum(), 0]]
        interval = cost_interval(_confusion(rng, pairs, tail), COSTS, sizes)
        held += interval.low <= truth <= interval.high
    return held / runs


def advised(rng, pairs, runs, threshold=BEST_THRESHOLD, costs=FIXED_COSTS, risk=-4):
    """The share of runs in which a calibrated model is told to move its threshold."""
    told = 0
    for _ in range(runs):
        halves = Evaluation(2), Evaluation(2)
        for half in halves:
            scores = 1 / (1 + np.exp(-rng.normal(risk, 1.8, pairs // 2)))
            truth, amounts = rng.random(len(scores)) < scores, rng.lognormal(4, 1.2, len(scores))
            half.add(Pairs(truth, scores >= threshold, scores, amount=amounts))
        advice = advise(*halves, costs)
        told += advice is not None and advice.is_worth_taking
    return told / runs
