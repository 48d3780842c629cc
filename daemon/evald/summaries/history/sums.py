"""Sparse tables: rows of keys, each with a count and some sums, as named columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metrics_core.grouping import distinct, in_groups

Sums = dict[str, NDArray[Any]]

_WIDEST_KEY = 2**62
_RADIX_SORTED = 2**16 - 1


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
    group, count = _numbered([rows[name] for name in keys])
    order, sizes = in_groups(group, count)
    sizes = sizes[sizes > 0]
    starts = sizes.cumsum() - sizes
    totals = {name: np.add.reduceat(rows[name].take(order), starts) for name in sums}
    examples = order[starts]
    return {name: rows[name][examples] for name in keys} | totals


def groups(keys: Sequence[NDArray[Any]]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The number of each row's group, in the order of the keys, and one row of each group."""
    found, group = distinct(_numbered(keys)[0])
    examples = np.empty(len(found), np.intp)
    examples[group] = np.arange(len(group))
    return group, examples


def _numbered(keys: Sequence[NDArray[Any]]) -> tuple[NDArray[np.int64], int]:
    """A number for each row that rises with its keys, and a bound on them. Some may go unused."""
    count = len(keys[0])
    code, span = np.zeros(count, np.int64), 1
    for key in keys:
        low, high = int(key.min()), int(key.max())
        if low == high:
            continue
        if key.dtype == np.uint64 or span * (high - low + 1) > _WIDEST_KEY:
            found, key = distinct(key)
            low, high = 0, len(found) - 1
        if span * (high - low + 1) > _WIDEST_KEY:
            found, code = distinct(code)
            span = len(found)
        code *= high - low + 1
        code += key - low if low else key
        span *= high - low + 1
    if span > min(4 * count, _RADIX_SORTED):
        found, code = distinct(code)
        span = len(found)
    return code, span
