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
RESOLUTION = 512  # a bin is formed from under 1/512 of either class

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
        lows, places = np.unique(keys_of(scores), return_inverse=True)
        places += positive * len(lows)
        sums = np.array([np.bincount(places, term, 2 * len(lows)) for term in terms])
        return cls(lows, np.zeros(len(lows), np.uint8), sums.reshape(4, 2, -1))

    @property
    def highs(self) -> Keys:
        return self.lows | _SPANS[self.levels]

    def at_middles(self) -> Self:
        """As if all the scores in a bin were the one at its middle."""
        if not self.levels.any():
            return self
        lows, places = np.unique(_middles(self.lows, self.levels), return_inverse=True)
        return type(self)(lows, np.zeros(len(lows), np.uint8), _add_up(self.sums, places))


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
    sums = np.concatenate([part.sums for part in parts], axis=2)
    return Bins(lows[first], levels[first], _add_up(sums, places))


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
            np.add.at(side, (slice(None), around[found]), debts[:, found])

            held = side[:, rows]
            spent = rows[((held[COUNT] <= 0) | (held[WEIGHT] < 0)) & held.any(axis=0)]
            keys = np.append(keys[~found], bins.lows[spent])
            debts = np.append(debts[:, ~found], side[:, spent], axis=1)
            side[:, spent] = 0
    kept = sums[COUNT].any(axis=0)
    return Bins(bins.lows[kept], bins.levels[kept], sums[..., kept])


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
    running = bins.sums[WEIGHT].cumsum(axis=1)
    negatives, positives = (side / (side[-1] or 1) for side in running)
    return np.append(0, RESOLUTION * (positives + negatives))


def _middles(keys: Keys, levels: NDArray[np.uint8] | Ints) -> Keys:
    """The first key in the upper half of the bin of that level around each key."""
    spans = _SPANS[levels]
    return (keys | spans) - (spans >> 1)


def _add_up(sums: Floats, places: Ints) -> Floats:
    return np.array([np.bincount(places, row) for row in sums.reshape(8, -1)]).reshape(4, 2, -1)
