"""The bins of the score sketch, a relative of the q-digest.

A score's key is its float's bits, in order. A bin is an aligned run of 2**level keys, so that two
bins are either apart or one inside the other; a single score is a bin of level 0. Bins are kept
in order of their lowest key, the wider first.

Every operation keeps one invariant, on which the error bound rests: the weight of each class can
be shared out among the bins so that each bin gets its own weight, all from scores inside it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from metrics_core.summary import Floats, Ints

Keys = NDArray[np.uint64]

COUNT, WEIGHT, AMOUNT, SQUARE = range(4)  # Σ1, which a float holds exactly; Σw; Σw·a; Σw²

# A new bin takes under 1/512 of either class, and under about 1/24 of the negatives from there
# up. The second keeps the top scores fine: there lie a rare class's precision and its threshold.
_FINENESS = 512
_TOP_FINENESS = 24

_SIGN = np.uint64(1 << 63)
_SPANS = np.array([2**level - 1 for level in range(65)], np.uint64)


def keys_of(scores: Floats) -> Keys:
    bits = (scores + 0.0).view(np.uint64)  # adding 0 turns -0.0 into 0.0
    return np.where(bits < _SIGN, bits | _SIGN, ~bits)


def scores_of(keys: Keys) -> Floats:
    return np.where(keys < _SIGN, ~keys, keys ^ _SIGN).view(np.float64)


class Bins(NamedTuple):
    lows: Keys
    levels: NDArray[np.uint8]
    sums: Floats  # [one of the four sums, negative or positive, bin]

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, np.uint64), np.empty(0, np.uint8), np.empty((4, 2, 0)))

    @classmethod
    def of_scores(
        cls, scores: Floats, positive: NDArray[np.bool_], terms: Sequence[Floats]
    ) -> Self:
        """A bin for each distinct score, from what each score adds to the four sums."""
        bins, places = cls._of_keys(keys_of(scores))
        places += positive * len(bins.lows)
        for total, term in zip(bins.sums.reshape(4, -1), terms, strict=True):
            np.add.at(total, places, term)
        return bins

    @classmethod
    def _of_keys(cls, keys: Keys) -> tuple[Self, Ints]:
        """An empty bin for each distinct key, and the place of each key among them."""
        lows, places = np.unique(keys, return_inverse=True)
        return cls(lows, np.zeros(len(lows), np.uint8), np.zeros((4, 2, len(lows)))), places

    @property
    def highs(self) -> Keys:
        return self.lows | _SPANS[self.levels]

    def at_middles(self) -> Self:
        """As if all the scores in a bin were the one at its middle."""
        if not self.levels.any():
            return self
        points, places = self._of_keys(_middles(self.lows, self.levels))
        _add_at(points.sums, places, self.sums)
        return points


def combine(parts: Sequence[Bins]) -> Bins:
    """All the parts' bins in order, with equal ones added up. This loses nothing."""
    parts = [part for part in parts if len(part.lows)]
    if len(parts) < 2:
        return parts[0] if parts else Bins.empty()
    lows = np.concatenate([part.lows for part in parts])
    levels = np.concatenate([part.levels for part in parts])
    order = np.lexsort((~levels, lows))
    lows, levels = lows[order], levels[order]
    first = np.append(True, (lows[1:] != lows[:-1]) | (levels[1:] != levels[:-1]))
    places = np.empty_like(order)
    places[order] = first.cumsum() - 1
    sums = np.zeros((4, 2, np.count_nonzero(first)))
    for part in parts:
        _add_at(sums, places[: len(part.lows)], part.sums)
        places = places[len(part.lows) :]
    return Bins(lows[first], levels[first], sums)


def repay(bins: Bins) -> Bins:
    """Clears the debts that scores taken back have left, each at the narrowest bin around it.

    That bin may not be the one that held the score. But then it lies inside the one that did,
    which can just as well stand for the scores that the narrow bin no longer accounts for.
    """
    sums = bins.sums.copy()
    for side in sums.swapaxes(0, 1):
        keys, debts = np.empty(0, np.uint64), np.empty((4, 0))
        for level in np.unique(bins.levels):
            rows = np.flatnonzero(bins.levels == level)
            wanted = keys & ~_SPANS[level]
            around = rows.take(bins.lows[rows].searchsorted(wanted), mode="clip")
            found = bins.lows[around] == wanted
            _add_at(side, around[found], debts[:, found])

            count, weight = side[COUNT][rows], side[WEIGHT][rows]
            spent = rows[(count <= 0) | (weight < 0)]
            spent = spent[side.take(spent, axis=1).any(axis=0)]
            keys = np.append(keys[~found], bins.lows[spent])
            debts = np.append(debts[:, ~found], side[:, spent], axis=1)
            side[:, spent] = 0
    kept = sums[COUNT].any(axis=0)
    return Bins(bins.lows[kept], bins.levels[kept], sums.compress(kept, axis=2))


def compress(bins: Bins) -> Bins:
    """Halves the range of keys from the top, and makes one bin of each part that is light.

    A bin that fills a heavy part stays as it is, and so does a heavy score.
    """
    lows, levels, load = bins.lows, bins.levels, _running_load(bins)
    new_levels = np.full(len(lows), -1)  # set where a new bin begins
    starts, ends = np.array([0]), np.array([len(lows)])
    while len(starts):
        level = np.maximum(levels[starts], _SPANS.searchsorted(lows[starts] ^ lows[ends - 1]))
        heavy = (load[ends] - load[starts] >= 1) & (ends - starts > 1)
        stays = ~heavy | (levels[starts] == level)
        new_levels[starts[stays]] = level[stays]

        middles = lows.searchsorted(_middles(lows[starts[heavy]], level[heavy]))
        starts, ends = (starts + stays)[heavy], ends[heavy]
        starts, ends = np.concatenate([starts, middles]), np.concatenate([middles, ends])
        starts, ends = starts[starts < ends], ends[starts < ends]

    starts = np.flatnonzero(new_levels >= 0)
    level = new_levels[starts].astype(np.uint8)
    return Bins(lows[starts] & ~_SPANS[level], level, np.add.reduceat(bins.sums, starts, axis=2))


def _running_load(bins: Bins) -> Floats:
    """Rises by 1 over as much weight as a new bin may take."""
    running = np.zeros((2, len(bins.lows) + 1))
    bins.sums[WEIGHT].cumsum(axis=1, out=running[:, 1:])
    negatives, positives = (side / (side[-1] or 1) for side in running)
    load: Floats = _FINENESS * (positives + negatives) - _TOP_FINENESS * np.log(
        1.000001 - negatives
    )
    return load


def _middles(keys: Keys, levels: NDArray[np.uint8] | Ints) -> Keys:
    """The first key in the upper half of the bin of that level around each key."""
    spans = _SPANS[levels]
    return (keys | spans) - (spans >> 1)


def _add_at(totals: Floats, places: Ints, sums: Floats) -> None:
    """Along the last axis. NumPy is many times faster at this with one row at a time."""
    for row in np.ndindex(totals.shape[:-1]):
        np.add.at(totals[row], places, sums[row])
