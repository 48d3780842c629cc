"""The AUC of many periods at once, from the history's sketches.

A period's sketches are brought to the coarsest grid among them. Scores in one step count as tied,
so the AUC is off by at most half the share of (positive, negative) couples that share a step.
"""

import numpy as np

from evald.summaries.history.sums import Sums, grouped, groups, size

_SUMS = ("positive", "negative")
_ROUNDING = 1e-12  # of a step's weight: what a take-back may leave of the class that it emptied


def aucs(ranks: Sums) -> dict[int, tuple[float, float]]:
    """By `period`: the AUC and the bound on its error, as means over the classes that have one."""
    if not size(ranks):
        return {}
    sketch, examples = groups([ranks["period"], ranks["class"]])
    levels = np.zeros(len(examples), np.int64)
    np.maximum.at(levels, sketch, ranks["level"])
    coarse = {"sketch": sketch, "step": ranks["step"] >> (levels[sketch] - ranks["level"])}
    steps = grouped(ranks | coarse, ("sketch", "step"), _SUMS)

    sketch, weight = steps["sketch"], steps["positive"] + steps["negative"]
    shares, has_both = [], np.ones(len(examples), bool)
    for name in _SUMS:
        weights = np.where(steps[name] > _ROUNDING * weight, steps[name], 0)
        totals = np.bincount(sketch, weights)
        has_both &= totals > 0
        shares.append(weights / np.where(totals > 0, totals, 1)[sketch])
    positive, negative = shares
    below = negative.cumsum() - negative
    below -= below[sketch.searchsorted(np.arange(len(examples)))][sketch]
    # Steps of the finest grid hold equal scores, whose ties are real.
    tied = np.bincount(sketch, positive * negative) / 2
    auc = (np.bincount(sketch, positive * below) + tied).clip(0, 1)

    periods, which = np.unique(ranks["period"][examples][has_both], return_inverse=True)
    means = (
        (np.bincount(which, each[has_both]) / np.bincount(which)).round(12).tolist()
        for each in (auc, tied * (levels > 0))
    )
    return dict(zip(periods.tolist(), zip(*means, strict=True), strict=True))
