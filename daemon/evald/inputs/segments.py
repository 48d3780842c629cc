"""Finds the field and value to which a change of an input, or a rise in errors, is confined.

A *segment* is the rows in which one field has one value, or one of a few. The field may be any
feature, a slice or the version. Both searches compare each segment with its own past, so a segment
that always differs from the others is not blamed, and both name nothing unless the rest of the
traffic is nearly as usual. docs/methods has the formulas.
"""

from collections.abc import Iterable, Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from evald.inputs.statistic import Distribution, ValueSet, statistics, value_sets
from evald.model.inputs import MISSING, Codes, InputTable
from evald.model.tables import Bools, Floats, Ints

_MAX_VALUES = 10  # A segment has at most this many values of its field.
_MIN_GAIN = 8  # Each value must raise the log-likelihood by this much.
_MAX_TRAFFIC_SHARE = 0.8  # A larger segment says no more than "all traffic" does.
_MAX_EVIDENCE_LEFT = 0.3  # This share of a change's evidence may remain outside its segment.
_PRIOR_ROWS = 2  # A value's usual share is shrunk toward the overall one by this many rows.

_ERROR_RATE = 0.01  # The chance of naming any segment for a rise in errors that has none.
_MIN_SHARE_OF_EXCESS = 0.7
_MAX_ERROR_SEGMENT_SHARE = 0.5
_MIN_SEGMENT_ROWS = 30
_ERROR_MARGIN = 1.25  # A z-score must be this many times the highest in the reference's own spans.


class Segment(NamedTuple):
    field: str
    codes: tuple[int, ...]

    def holds(self, rows: InputTable) -> Bools:
        return np.isin(rows.codes(self.field), self.codes)


class _Counts(NamedTuple):
    """For each value of a field, its rows and its hits, both now and in the reference."""

    values: Codes
    rows: Ints
    hits: Ints
    usual_rows: Ints
    usual_hits: Ints

    @classmethod
    def of(cls, codes: Codes, is_hit: Bools, usual_codes: Codes, is_usual_hit: Bools) -> "_Counts":
        values, indexes = np.unique(np.append(codes, usual_codes), return_inverse=True)
        now, usual = np.split(indexes, [len(codes)])
        parts = now, now[is_hit], usual, usual[is_usual_hit]
        return cls(values, *(np.bincount(part, minlength=len(values)) for part in parts))


# A change of an input


def segment_of_change(
    feature: str,
    changed: ValueSet,
    limits: Floats | None,
    rows: InputTable,
    reference: InputTable,
    fields: Iterable[str],
) -> Segment | None:
    """Returns the segment to which a feature's change is confined, or None for all traffic.

    `limits` has the limit of each family, or is None for a change that only a segment's own test
    found. A *hit* is a row in the changed set, or outside it if the set has shrunk.
    """
    codes, usual_codes = rows.codes(feature), reference.codes(feature)
    is_hit, is_usual_hit = changed.holds(codes), changed.holds(usual_codes)
    if is_hit.mean() < is_usual_hit.mean():
        is_hit, is_usual_hit = ~is_hit, ~is_usual_hit
    best_gain, best = 0.0, None
    for field in fields:
        counts = _Counts.of(rows.codes(field), is_hit, reference.codes(field), is_usual_hit)
        gain, values = _likeliest_values(counts)
        if gain > best_gain:
            best_gain, best = gain, Segment(field, values)
    if best is None or best.holds(rows).mean() > _MAX_TRAFFIC_SHARE:
        return None
    if limits is None:
        return best
    # One set can be confined although the fault is not. In kilometers, for example, each route has
    # a new distance of its own. So every set is tested again on the rest of the traffic.
    left = _evidence(codes[~best.holds(rows)], usual_codes[~best.holds(reference)], limits)
    return best if left <= _MAX_EVIDENCE_LEFT * _evidence(codes, usual_codes, limits) else None


def _likeliest_values(counts: _Counts) -> tuple[float, tuple[int, ...]]:
    """Returns the values of a field that best explain the hits, and how much better than all do.

    A fault turns each row that it strikes into a hit. If it strikes a share h of a value's rows,
    they are hits with the probability p + (1 - p) h, where p is their usual share. The gain is the
    log-likelihood of "only these values are struck" less that of "all are", at the best h of each.
    """
    overall = (counts.usual_hits.sum() + 0.5) / (counts.usual_rows.sum() + 1)
    is_present = counts.rows > 0
    values, rows, hits, usual_rows, usual_hits = (column[is_present] for column in counts)
    usual = (usual_hits + _PRIOR_ROWS * overall) / (usual_rows + _PRIOR_ROWS)
    struck = np.append(np.geomspace(0.01, 0.5, 15), 1 - np.geomspace(0.4, 0.001, 10))[:, np.newaxis]
    # This is each value's log-likelihood if struck, less that if not, for each h.
    ratios = hits * np.log1p(struck * (1 - usual) / usual) + (rows - hits) * np.log1p(-struck)
    order = np.argsort(-ratios, axis=1, kind="stable")[:, :_MAX_VALUES]
    # Choosing one of many values costs the logarithm of their number.
    gains = np.take_along_axis(ratios, order, axis=1) - _MIN_GAIN - np.log(len(values))
    best = gains.clip(min=0).sum(axis=1).argmax()
    chosen = order[best][gains[best] > 0]
    gain = gains[best].clip(min=0).sum() - max(ratios.sum(axis=1).max(), 0)
    return float(gain), tuple(sorted(values[chosen].tolist()))


def _evidence(codes: Codes, usual_codes: Codes, limits: Floats) -> float:
    """Returns the highest statistic of these rows, as a multiple of its family's limit."""
    if not len(codes) or not len(usual_codes):
        return 0
    reference = Distribution(usual_codes)
    sets = value_sets(reference, codes)
    counts = Distribution(codes).count(sets[:, 1], sets[:, 2])
    values = statistics(counts, np.array(len(codes)), reference, sets)
    return float((values / limits[sets[:, 0]]).max())


# A rise in errors


def segment_of_errors(
    rows: InputTable,
    is_error: Bools,
    reference: InputTable,
    is_usual_error: Bools,
    fields: Iterable[str],
) -> Segment | None:
    """Returns the segment that carries most of the excess errors, if that is beyond chance.

    All the rows must have labels. Real segments have good and bad days, so besides Bonferroni's
    bound, the z-score must clear the highest one that like spans of the reference itself reach.
    """
    fields = list(fields)
    found = list(_interactions(rows, is_error, reference, is_usual_error, fields))
    if not found:
        return None
    z_score, segment = max(
        ((z, segment) for z, is_carrier, segment in found if is_carrier), default=(0, None)
    )
    if z_score < -NormalDist().inv_cdf(_ERROR_RATE / len(found)):
        return None

    arrivals = reference.columns["arrival"]
    spans = (arrivals - arrivals.min()) // max(
        np.ptp(rows.columns["arrival"]), np.ptp(arrivals) // 28, 1
    )
    for span in np.unique(spans):
        inside = spans == span
        parts = (
            reference[inside],
            is_usual_error[inside],
            reference[~inside],
            is_usual_error[~inside],
        )
        if any(_ERROR_MARGIN * z > z_score for z, _, _ in _interactions(*parts, fields)):
            return None
    return segment


def _interactions(
    rows: InputTable,
    is_error: Bools,
    reference: InputTable,
    is_usual_error: Bools,
    fields: Iterable[str],
) -> Iterator[tuple[float, bool, Segment]]:
    """Yields each segment's z-score, whether it carries most of the excess, and the segment.

    The z-score says how much more its error rate rose than that of the other rows. A fault of all
    traffic may multiply every rate or add to it, so it is the lower of the scores on both scales.
    """
    for field in fields:
        counts = _Counts.of(rows.codes(field), is_error, reference.codes(field), is_usual_error)
        # Both have the shape [4, value]: inside and outside the segment, now and in the reference.
        sizes, errors = (
            np.array([now, now.sum() - now, usual, usual.sum() - usual])
            for now, usual in [(counts.rows, counts.usual_rows), (counts.hits, counts.usual_hits)]
        )
        is_testable = (sizes >= _MIN_SEGMENT_ROWS).all(axis=0) & (counts.values != MISSING)
        sizes, errors = sizes[:, is_testable], errors[:, is_testable]
        rates = (errors + 0.5) / (sizes + 1)
        variances, signs = rates * (1 - rates) / sizes, np.array([1, -1, -1, 1])
        additive = signs @ rates / np.sqrt(variances.sum(axis=0))
        multiplicative = signs @ np.log(rates) / np.sqrt((variances / rates**2).sum(axis=0))
        excess = errors[:2] - sizes[:2] * rates[2:]
        is_carrier = (excess[0] > _MIN_SHARE_OF_EXCESS * excess.sum(axis=0)) & (excess[0] > 0)
        is_carrier &= sizes[0] <= _MAX_ERROR_SEGMENT_SHARE * len(rows)
        z_scores = np.minimum(additive, multiplicative)
        for z, carries, value in zip(z_scores, is_carrier, counts.values[is_testable], strict=True):
            yield float(z), bool(carries), Segment(field, (int(value),))
