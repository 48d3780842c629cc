"""Which feeds are predictions, which are their outcomes, and what id joins the two."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from evald.errors import EvaldError
from evald.onboarding.columns import Column
from evald.onboarding.entries import listed
from evald.onboarding.feeds import SampledFeed
from evald.onboarding.names import fit, named, paths
from evald.onboarding.outputs import guess_label, guess_predicted, guess_score, has_named_score
from evald.onboarding.timing import is_time

_LEAST_DISTINCT = 0.2  # several versions, or corrections, repeat an id
_AS_GOOD = 0.9  # of the most matches
_MOST_PARTS = 3
_ROW_NUMBER = re.compile(r"\$row|index|level_0|__index_level_0__|Unnamed: 0|X|\.\.\.1")

Part = tuple[Column, Column]  # of an id: in the predictions, and in the outcomes


class Link(NamedTuple):
    outcomes: SampledFeed
    parts: Sequence[Part] = ()  # none where the user must choose
    doubt: str = ""


def pair_up(feeds: Sequence[SampledFeed]) -> dict[SampledFeed, list[Link]]:
    """Each feed of predictions becomes one monitor."""
    feeds = [part for feed in feeds for part in _split(feed)]
    unsure = [feed for feed in feeds if feed.stream is None]
    scored = [feed for feed in feeds if feed.stream == "predictions"]
    scored += [feed for feed in unsure if has_named_score(feed.columns)]
    decided = [feed for feed in unsure if feed not in scored and guess_predicted(feed.columns)]
    if not scored or len(scored) + len(decided) < len(feeds):  # or else they are reviewers'
        scored += decided
    scored = scored or [feed for feed in unsure if guess_score(feed.columns)][:1] or unsure[:-1][:1]
    if not scored:
        raise EvaldError(
            f"no score, probabilities or predicted class was found in {feeds[0].sample}, which "
            f"have {paths(feeds[0].columns)}. Give the predictions too"
        )
    links: dict[SampledFeed, list[Link]] = {feed: [] for feed in scored}
    for feed in (feed for feed in feeds if feed not in scored):
        matched = {own: link for own in scored if (link := _by_values(own, feed))}
        unlabelled = [own for own in scored if not named(own.columns, "label")]
        for own in matched or unlabelled or scored:
            links[own].append(matched.get(own) or _by_names(own, feed))
    return links


def row_ids(parts: Sequence[Column]) -> dict[int, tuple[str, ...]]:
    rows = [row for row in parts[0].ids if all(row in part.ids for part in parts)]
    return {row: tuple(part.ids[row].lower() for part in parts) for row in rows}


def _id_candidates(feed: SampledFeed) -> list[Column]:
    """One of each set of copies, such as a record's key and its `id`. Row numbers always match."""
    found = [feed.preset["id"]] if "id" in feed.preset else []
    for column in sorted(feed.columns, key=lambda column: -fit(column, "id")):
        is_varied = len(set(column.ids.values())) >= max(3, _LEAST_DISTINCT * len(column.cells))
        is_id = fit(column, "id") or (is_varied and not (column.is_fractional or is_time(column)))
        is_new = all(column.ids != other.ids for other in found)
        if column.ids and is_id and is_new and not _ROW_NUMBER.fullmatch(column.key):
            found.append(column)
    return found


def _split(feed: SampledFeed) -> Iterator[SampledFeed]:
    """In two, where one column tells the records with a score from those with a label."""
    score = guess_score(feed.columns) if feed.stream is None else None
    label = guess_label(feed.columns)
    if score and label and score.column.cells.keys().isdisjoint(label.column.cells):
        for kind in feed.columns:
            first, second = ({kind.labels.get(r) for r in g.column.cells} for g in (score, label))
            if len(first) == len(second) == 1 and first != second and None not in first | second:
                yield replace(feed.where(kind, *first), stream="predictions")
                yield replace(feed.where(kind, *second), stream="outcomes")
                return
    yield feed


def _by_values(predictions: SampledFeed, outcomes: SampledFeed) -> Link | None:
    shared: dict[Part, int] = {}
    for own, other in product(_id_candidates(predictions), _id_candidates(outcomes)):
        count = len(own.lower_ids & other.lower_ids)
        # Small numbers meet by chance, so unnamed columns must agree on most of theirs.
        if count and (_are_named_alike(own, other) or 2 * count > len(other.lower_ids)):
            shared[own, other] = count
    if not shared:
        return None
    ample = [part for part in shared if shared[part] >= _AS_GOOD * max(shared.values())]
    first, *rivals = [
        p for p in ample if _are_named_alike(*p) >= any(_are_named_alike(*q) for q in ample)
    ]
    if rivals:
        choices = listed(f"{own.path} = {other.path}" for own, other in [first, *rivals])
        return Link(outcomes, doubt=f"these match as well as each other: {choices}.")
    if "id" not in predictions.preset | outcomes.preset and (
        more := _further_parts(first, predictions.columns, outcomes.columns)
    ):
        doubt = f"a guess: {first[0].path} repeats, and these tell its records apart."
        return Link(outcomes, [first, *more], doubt)
    doubt = f"a guess: {shared[first]:,} values of {first[0].path} are also in {first[1].path}."
    return Link(outcomes, [first], "" if all(fit(c, "id") for c in first) else doubt)


def _are_named_alike(own: Column, other: Column) -> bool:
    return bool(fit(own, "id") and fit(other, "id")) or own.key.casefold() == other.key.casefold()


def _further_parts(first: Part, ours: Sequence[Column], theirs: Sequence[Column]) -> list[Part]:
    """Columns of one name on both sides, for as long as each gives clearly more matches."""
    namesakes = [
        (own, other)
        for own, other in product(ours, theirs)
        if own.key.casefold() == other.key.casefold()
        and not _ROW_NUMBER.fullmatch(own.key)
        and not any(fit(own, field) for field in ("label", "predicted", "score", "amount"))
    ]
    parts = [first]
    while namesakes and len(parts) < _MOST_PARTS:
        longer = max(([*parts, part] for part in namesakes), key=_matches)
        if _matches(longer) <= 1.02 * _matches(parts):
            break
        parts = longer
    return parts[1:]


def _matches(parts: Sequence[Part]) -> int:
    own, others = (set(row_ids(side).values()) for side in zip(*parts, strict=True))
    return len(own & others)


def _by_names(predictions: SampledFeed, outcomes: SampledFeed) -> Link:
    own, other = (named(_id_candidates(feed), "id") for feed in (predictions, outcomes))
    is_all_seen = all(f.sample.is_whole and not f.sample.is_topic for f in (predictions, outcomes))
    if len(own) == len(other) == 1 and not is_all_seen:
        doubt = "a guess from its name: no id is in both samples, which late labels can explain."
        return Link(outcomes, [(own[0], other[0])], doubt)
    return Link(outcomes, doubt="no id is in both samples.")
