"""The score sketch: how each class's weight is spread over the scores, in bounded memory.

It is exact up to 2,048 distinct scores. Past that it holds a few thousand bins, whatever the
scale or shape of the scores, and `ranking.roc` says how far its AUC can be from the exact one.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from metrics_core.batches import Pairs
from metrics_core.bins import AMOUNT, COUNT, SQUARE, WEIGHT, Bins, combine, compress, repay
from metrics_core.summary import Columns, Floats, Summary

_EXACT_BINS = 2048
_LOOSE_SCORES = 24_000
_WAITING_BATCHES = 512
_NO_BINS = Bins.empty()


class ScoreSketch(Summary[Pairs]):
    """The scores of the class `positive` against the rest. Pairs without a score are left out.

    >>> from metrics_core import roc
    >>> sketch = ScoreSketch()
    >>> sketch.add(Pairs([0, 1, 0, 1, 1], [0, 0, 1, 1, 1], scores=[0.2, 0.2, 0.7, 0.7, 0.7]))
    >>> curve = roc(sketch)
    >>> round(curve.auc, 4), curve.error_bound
    (0.5833, 0.0)
    """

    def __init__(self, positive: int = 1) -> None:
        self.positive = positive
        self._count = 0
        self._bins = _NO_BINS  # replaced and never changed, so that sketches may share it
        self._waiting: list[tuple[int, Floats]] = []
        self._loose_scores = 0  # since the last compression

    @property
    def count(self) -> int:
        return self._count

    @property
    def bins(self) -> Bins:
        """With the waiting scores as they are: reading never costs accuracy."""
        if self._waiting:
            signs, batches = zip(*self._waiting, strict=True)
            scores, positive, weight, amount = np.concatenate(batches, axis=1)
            sign = np.repeat(np.array(signs, np.float64), [batch.shape[1] for batch in batches])
            signed = sign * weight
            terms = np.array([sign, signed, signed * amount, signed * weight])
            bins = combine([self._bins, Bins.of_scores(scores, positive, terms)])
            self._bins, self._waiting = repay(bins) if min(signs) < 0 else bins, []
        return self._bins

    def compact(self) -> None:
        """Compresses now the scores that would wait for more to come, and so frees memory."""
        if self._loose_scores:
            self._keep(self.bins)

    def to_columns(self) -> dict[str, NDArray[Any]]:
        self.compact()
        lows, levels, sums = self._bins
        counts = sums[COUNT].astype(np.min_scalar_type(int(sums[COUNT].max(initial=0))))
        columns = {
            "count": np.array([self._count]),
            "lows": lows.copy(),
            "levels": levels.copy(),
            "counts": counts,
        }
        if (sums[WEIGHT] != counts).any() or (sums[SQUARE] != counts).any():
            columns |= {"weights": sums[WEIGHT].copy(), "squares": sums[SQUARE].copy()}
        if sums[AMOUNT].any():
            columns["amounts"] = sums[AMOUNT].copy()
        return columns

    def restore(self, columns: Columns) -> None:
        counts = columns["counts"]
        sums = np.empty((4, *counts.shape))
        sums[COUNT] = counts
        sums[WEIGHT] = columns.get("weights", counts)
        sums[SQUARE] = columns.get("squares", counts)
        sums[AMOUNT] = columns.get("amounts", 0)
        self._count = int(columns["count"][0])
        self._bins = Bins(columns["lows"].copy(), columns["levels"].copy(), sums)

    @property
    def _arguments(self) -> tuple[Any, ...]:
        return (self.positive,)

    def _apply(self, batch: Pairs, sign: int) -> None:
        pairs = batch.scored
        if not len(pairs):
            return
        scores = pairs.scores[:, self.positive if pairs.scores.shape[1] > 1 else 0]
        rows = np.array([scores, pairs.actual == self.positive, pairs.weight, pairs.amount])
        self._waiting.append((sign, rows))
        self._loose_scores += len(pairs)
        self._count += sign * len(pairs)
        if self._loose_scores >= _LOOSE_SCORES or len(self._waiting) >= _WAITING_BATCHES:
            self.compact()

    def _fill(self, parts: Sequence[Self]) -> None:
        self._count = sum(part.count for part in parts)
        self._keep(combine([part.bins for part in parts]))

    def _keep(self, bins: Bins) -> None:
        self._bins = compress(bins) if len(bins.lows) > _EXACT_BINS else bins
        self._loose_scores = 0
