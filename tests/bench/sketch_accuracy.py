"""The score sketch against scikit-learn, on seven shapes of scores. Prints a Markdown table.

python -m tests.bench.sketch_accuracy
"""

from itertools import product

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from metrics_core import roc
from tests.core.score_shapes import SHAPES, draw, sketch_of

SCORES = 600_000
SEEDS = 3


def runs(shape):
    for seed, (weighted, corrected) in product(range(SEEDS), [(False, 0), (True, 0.05)]):
        rng = np.random.default_rng(seed)
        pairs = draw(shape, SCORES, rng, weighted)
        auc, precision = (
            exact(pairs.actual, pairs.scores[:, 0], sample_weight=pairs.weight)
            for exact in (roc_auc_score, average_precision_score)
        )
        for buckets in (1, 60):
            sketch = sketch_of(pairs, buckets, rng, corrected)
            curve = roc(sketch)
            errors = abs(curve.auc - auc), abs(curve.average_precision - precision)
            yield *errors, curve.error_bound, len(sketch.bins.lows)


def main():
    print("| Scores | Error in AUC | Its bound | Error in average precision | Bins |")
    print("|---|---|---|---|---|")
    for shape in SHAPES:
        auc, precision, bound, bins = np.max(list(runs(shape)), axis=0)
        print(f"| {shape} | {auc:.7f} | {bound:.5f} | {precision:.5f} | {bins:,.0f} |")


if __name__ == "__main__":
    main()
