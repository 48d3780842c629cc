"""Ids that repeat in a sample, and the further columns that tell their records apart."""

from collections.abc import Sequence

from evald.onboarding.columns import Column
from evald.onboarding.names import fit

_MOST_PARTS = 3
_RETRIES = 0.02  # so few repeats are records that were sent twice

Part = tuple[Column, Column]  # in the predictions, and in the outcomes


def row_ids(parts: Sequence[Column]) -> dict[int, tuple[str, ...]]:
    rows = [row for row in parts[0].ids if all(row in part.ids for part in parts)]
    return {row: tuple(part.ids[row] for part in parts) for row in rows}


def repeats(parts: Sequence[Column], columns: Sequence[Column]) -> int:
    """How many predictions repeat an id within one version, or 0 if retries would explain them."""
    versions = [c for c in columns if fit(c, "version") and c.labels][:1]
    ids = row_ids(parts)
    distinct = {(id_, *(v.labels.get(row) for v in versions)) for row, id_ in ids.items()}
    count = len(ids) - len(distinct)
    return count if count > _RETRIES * len(ids) else 0


def further_parts(first: Part, own: Sequence[Column], others: Sequence[Column]) -> list[Part]:
    """Columns of one name on both sides that end the repeats and keep the matches, or none."""
    namesakes = [
        (column, other)
        for column in own
        for other in others
        if column.key.casefold() == other.key.casefold()
        and column is not first[0]
        and not any(fit(column, field) for field in ("label", "predicted", "score", "amount"))
    ]
    parts = [first]
    while repeats([column for column, _ in parts], own):
        best = max(namesakes, key=lambda part: _matches([*parts, part]), default=None)
        if not best or len(parts) == _MOST_PARTS or _matches([*parts, best]) <= _matches(parts):
            return []
        parts.append(best)
    return parts[1:]


def _matches(parts: Sequence[Part]) -> int:
    own, others = (set(row_ids(side).values()) for side in zip(*parts, strict=True))
    return len(own & others)
