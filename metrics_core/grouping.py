"""This module sorts rows into groups, and adds up each group.

Summaries spend most of their time here, so each function picks the method that is fastest for the
shape of its input. The choice never changes the result.

A *magnitude* is a coarse class of a row's weight and amount. Each has separate sums, so that
retracting a huge row does not round away the small ones (see `magnitudes`).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from metrics_core.magnitudes import MAGNITUDE_COUNT, Magnitudes, SumsByMagnitude
from metrics_core.summary import Floats, Ints

_MAX_KEYS_TO_SORT = 1000  # Sorting so few keys is faster than setting up a hash table.
# A separate pass for each group pays off with so few groups, if they have so many rows on average.
_MAX_GROUPS_FOR_PASSES = 16
_MIN_ROWS_PER_PASS = 300
_MAX_SLOT_BITS = 16
_MAX_LOST_SHARE = 0.15  # If more keys collide, they are so diverse that sorting them is faster.
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # This is 2^64 over the golden ratio.


def distinct(keys: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """Returns the sorted distinct integers, and the index of each key among them.

    The result is that of `np.unique` with `return_inverse`. A hash table avoids sorting all the
    keys. Only those that lose their slot to another key are sorted and searched for.

    >>> [array.tolist() for array in distinct(np.array([7, 3, 7]))]
    [[3, 7], [1, 0, 1]]
    """
    if not len(keys) or (keys[0] == keys[-1] and (keys == keys[0]).all()):
        return keys[:1].copy(), np.zeros(len(keys), np.int64)
    if len(keys) <= _MAX_KEYS_TO_SORT:
        return np.unique(keys, return_inverse=True)
    bits = min(len(keys).bit_length(), _MAX_SLOT_BITS)
    slots = _slots(keys, bits)
    table = np.full(2**bits, keys[0])
    table[slots] = keys
    lost_rows = (table.take(slots) != keys).nonzero()[0]
    if len(lost_rows) > _MAX_LOST_SHARE * len(keys):
        return np.unique(keys, return_inverse=True)
    used_slots = np.append((table != keys[0]).nonzero()[0], slots[0])
    held_keys, lost_keys = table[used_slots], keys[lost_rows]
    distinct_keys = np.sort(np.concatenate([held_keys, lost_keys]))
    distinct_keys = distinct_keys[np.append(True, distinct_keys[1:] != distinct_keys[:-1])]
    index_by_slot = np.empty(len(table), np.int64)
    index_by_slot[used_slots] = distinct_keys.searchsorted(held_keys)
    indexes = index_by_slot.take(slots)
    indexes[lost_rows] = distinct_keys.searchsorted(lost_keys)
    return distinct_keys, indexes


def in_groups(groups: Ints, size: int) -> tuple[Ints, Ints]:
    """Returns a stable order of the rows by group, and the row count of each of `size` groups."""
    # NumPy uses a radix sort for integers of up to 16 bits.
    narrow = groups.astype(np.min_scalar_type(size))
    if size <= _MAX_GROUPS_FOR_PASSES and len(groups) > size * _MIN_ROWS_PER_PASS:
        # Counting and sorting stall the CPU when most rows are in one group. These passes do not.
        members = [(narrow == group).nonzero()[0] for group in range(size)]
        return np.concatenate(members), np.array([len(rows) for rows in members])
    return narrow.argsort(kind="stable"), np.bincount(groups, minlength=size)


def sum_by(groups: Ints, terms: Floats, size: int) -> tuple[Ints, Floats]:
    """Returns each group's count and sums. Terms of shape (sums, rows) give shape (size, sums).

    Adding up sorted runs is twice as fast as `np.bincount`, in which each addition has to wait for
    the one before.
    """
    order, counts = in_groups(groups, size)
    filled = counts.nonzero()[0]
    sums = np.zeros((size, len(terms)))
    starts = (counts.cumsum() - counts)[filled]
    sums[filled] = np.add.reduceat(terms.take(order, axis=1), starts, axis=1).T
    return counts, sums


def split_by_magnitude(
    groups: Ints, size: int, magnitudes: Magnitudes
) -> tuple[Ints, Ints, Magnitudes]:
    """Splits each of `size` groups into one subgroup for each magnitude.

    Returns each row's subgroup, and then each subgroup's group and magnitude. Subgroups are in
    order of group and then of magnitude, and some may be empty.
    """
    if len(magnitudes) and magnitudes.min() == magnitudes.max():
        return groups, np.arange(size), magnitudes[:1].repeat(size)
    magnitude_indexes = magnitudes.astype(np.intp)
    is_used = np.zeros(MAGNITUDE_COUNT, bool)
    is_used[magnitude_indexes] = True
    used = is_used.nonzero()[0].astype(np.int16)
    # A subgroup's code is its group times the number of magnitudes in use, plus its magnitude's
    # rank. If there are more possible codes than rows, only the codes that occur are numbered.
    subgroups = groups * len(used) + (is_used.cumsum() - 1).take(magnitude_indexes)
    if size * len(used) > len(groups):
        codes, subgroups = distinct(subgroups)
    else:
        codes = np.arange(size * len(used))
    group, rank = np.divmod(codes, max(len(used), 1))
    return subgroups, group, used[rank]


def sum_by_magnitude(
    groups: Ints, terms: Floats, size: int, magnitudes: Magnitudes
) -> SumsByMagnitude:
    """Works like `sum_by`, but keeps magnitudes apart and leaves out the empty groups."""
    subgroups, keys, magnitudes = split_by_magnitude(groups, size, magnitudes)
    counts, sums = sum_by(subgroups, terms, len(keys))
    filled = counts.nonzero()[0]
    return SumsByMagnitude(keys[filled], magnitudes[filled], counts[filled], sums[filled])


def _slots(keys: NDArray[Any], bits: int) -> Ints:
    """Returns each key's slot in a table of 2^bits, by Fibonacci hashing."""
    slots = keys.astype(np.uint64, copy=False) * _FIBONACCI_MULTIPLIER
    slots >>= 64 - bits
    return slots.view(np.int64)
