"""With many classes a table holds only its occupied cells, and reads as if it held them all."""

import numpy as np

from metrics_core import Evaluation, Pairs

CLASSES = 30


def test_adding_taking_back_merging_and_restoring_give_the_plain_sums():
    chance = np.random.default_rng(0)
    actual, predicted = chance.integers(CLASSES, size=(2, 300))
    scores, weight = chance.dirichlet(np.ones(CLASSES), 300), chance.uniform(1, 3, 300)
    first, second, restored = (Evaluation(CLASSES) for _ in range(3))

    def pairs(start, end):
        return Pairs(*(column[start:end] for column in (actual, predicted, scores, weight)))

    first.add(pairs(0, 100))
    first.add(pairs(100, 200))
    first.take_back(pairs(0, 50))
    second.add(pairs(200, 300))
    assert second.scored.counts.sum() == 100  # so one part of the merge is laid out in full
    restored.restore(first.to_columns())
    whole = restored.merge(second, Evaluation(CLASSES))

    weights, foretold = np.zeros((2, CLASSES, CLASSES))
    np.add.at(weights, (actual[50:], predicted[50:]), weight[50:])
    np.add.at(foretold, predicted[50:], scores[50:] * weight[50:, None])
    assert (first.count, whole.count) == (150, 250)
    np.testing.assert_allclose(whole.confusion.weights, weights)
    np.testing.assert_allclose(whole.forecast.sums[..., 0], foretold)
