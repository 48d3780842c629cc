"""Sparse tables: rows of keys, each with a count and some sums, as named columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Sums = dict[str, NDArray[Any]]

_WIDEST_KEY = 2**62


def size(rows: Sums) -> int:
    return len(rows["count"])


def select(rows: Sums, which: slice | NDArray[Any]) -> Sums:
    if isinstance(which, np.ndarray) and which.dtype == bool:
        which = slice(None) if which.all() else np.flatnonzero(which)
    return {name: column[which] for name, column in rows.items()}


def stacked(parts: Sequence[Sums]) -> Sums:
    parts = [part for part in parts if size(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def grouped(rows: Sums, keys: Sequence[str], sums: Sequence[str]) -> Sums:
    """One row for each combination of the keys, in their order.

    >>> rows = {"key": np.array([7, 3, 7]), "count": np.array([1, 1, 1])}
    >>> {name: column.tolist() for name, column in grouped(rows, ["key"], ["count"]).items()}
    {'key': [3, 7], 'count': [1, 2]}
    """
    if not size(rows):
        return {name: rows[name] for name in (*keys, *sums)}
    group, examples = groups([rows[name] for name in keys])
    totals = {name: np.bincount(group, rows[name]).astype(rows[name].dtype) for name in sums}
    return {name: rows[name][examples] for name in keys} | totals


def groups(keys: Sequence[NDArray[Any]]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The number of each row's group, in the order of the keys, and one row of each group."""
    count = len(keys[0])
    code, span = np.zeros(count, np.int64), 1
    for key in keys:
        low, high = int(key.min()), int(key.max())
        if low == high:
            continue
        if key.dtype == np.uint64 or span * (high - low + 1) > _WIDEST_KEY:
            key, low = np.unique(key, return_inverse=True)[1], 0
            high = int(key.max())
        if span * (high - low + 1) > _WIDEST_KEY:
            code, span = np.unique(code, return_inverse=True)[1], count
        code, span = code * (high - low + 1) + key - low, span * (high - low + 1)
    if span <= 4 * count:  # counting is several times faster than sorting
        group = (np.bincount(code) > 0).cumsum()[code] - 1
    else:
        group = np.unique(code, return_inverse=True)[1]
    examples = np.empty(int(group.max()) + 1, np.intp)
    examples[group] = np.arange(count)
    return group, examples
