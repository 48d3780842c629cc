"""Which feeds are predictions, which are their outcomes, and what id joins the two."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from evald.errors import EvaldError
from evald.onboarding.columns import Column
from evald.onboarding.entries import listed
from evald.onboarding.feeds import SampledFeed
from evald.onboarding.id_parts import Part, further_parts, repeats
from evald.onboarding.names import Fit, Guess, best, fit, named, paths
from evald.onboarding.outputs import guess_score, has_named_output, label_candidates
from evald.onboarding.timing import is_time

_LEAST_DISTINCT = 0.2  # several versions, or corrections, repeat an id


class Link(NamedTuple):
    outcomes: SampledFeed
    prediction_id: Guess | None
    outcome_id: Guess | None
    id_parts: Sequence[Part] = ()  # what the id needs besides


@dataclass(frozen=True)
class Pairing:
    """What becomes one monitor."""

    predictions: SampledFeed
    links: list[Link] = field(default_factory=list)


def pair_up(feeds: Sequence[SampledFeed]) -> list[Pairing]:
    feeds = [part for feed in feeds for part in _split(feed)]
    unsure = [feed for feed in feeds if feed.stream is None]
    scored = [feed for feed in feeds if feed.stream == "predictions"]
    scored += [feed for feed in unsure if has_named_output(feed.columns)]
    scored = scored or [feed for feed in unsure if guess_score(feed.columns)][:1]
    if not scored and len(feeds) > 1:
        scored = unsure[:1]
    if not scored:
        raise EvaldError(
            f"no score, probabilities or predicted class was found in {feeds[0].sample}, which "
            f"have {paths(feeds[0].columns)}. Give the predictions too"
        )

    pairings = [Pairing(feed) for feed in scored]
    for feed in feeds:
        if feed not in scored:
            matched = [(p, link) for p in pairings if (link := _by_values(p.predictions, feed))]
            unlabelled = [p for p in pairings if not named(p.predictions.columns, "label")]
            hopeful = [(p, _by_names(p.predictions, feed)) for p in unlabelled or pairings]
            for pairing, link in matched or hopeful:
                pairing.links.append(link)
    return pairings


def id_candidates(feed: SampledFeed) -> list[Column]:
    """One of each set of copies, such as a record's key and its `id`."""
    columns = sorted(feed.columns, key=lambda column: -fit(column, "id"))
    found = [feed.preset["id"]] if "id" in feed.preset else []
    for column in columns:
        is_varied = len(set(column.ids.values())) >= _LEAST_DISTINCT * len(column.cells)
        is_other = column.is_fractional or is_time(column) or len(set(column.labels.values())) == 2
        is_new = all(column.ids != other.ids for other in found)
        if column.ids and is_new and (fit(column, "id") or (is_varied and not is_other)):
            found.append(column)
    return found


def _split(feed: SampledFeed) -> Iterator[SampledFeed]:
    """In two, where one column tells the records with a score from those with a label."""
    score = guess_score(feed.columns) if feed.stream is None else None
    labels = named(label_candidates(feed.columns), "label")
    if score and labels and score.column.cells.keys().isdisjoint(labels[0].cells):
        sides = {"predictions": score.column, "outcomes": labels[0]}
        for kind in feed.columns:
            first, second = ({kind.labels.get(row) for row in c.cells} for c in sides.values())
            if len(first) == len(second) == 1 and first != second and None not in first | second:
                yield replace(feed.where(kind, *first), stream="predictions")
                yield replace(feed.where(kind, *second), stream="outcomes")
                return
    yield feed


def _by_values(predictions: SampledFeed, outcomes: SampledFeed) -> Link | None:
    shared: dict[tuple[Column, Column], int] = {}
    theirs = {column: set(column.ids.values()) for column in id_candidates(outcomes)}
    for own in id_candidates(predictions):
        ids = set(own.ids.values())
        for other, other_ids in theirs.items():
            is_named = (fit(own, "id") and fit(other, "id")) or own.key == other.key
            # Small numbers meet by chance, so unnamed columns must agree on most of theirs.
            if (count := len(ids & other_ids)) and (is_named or 2 * count > len(other_ids)):
                shared[own, other] = count
    if not shared:
        return None

    def rank(pair: tuple[Column, Column]) -> tuple[bool, bool, int, bool]:
        own, other = pair
        is_ample = 2 * shared[pair] > max(shared.values())
        # Where another matches too, an outcome's bare `id` tends to number its own table's rows.
        return is_ample, bool(fit(own, "id")), shared[pair], fit(other, "id") != Fit.OWN

    (own, other), *rivals = sorted(shared, key=rank, reverse=True)
    rivals = [pair for pair in rivals if rank(pair)[:2] == rank((own, other))[:2]]
    doubt = ""
    if rivals:
        doubt = f"ids also match as {listed(f'{a.path} = {b.path}' for a, b in rivals)}."
    elif not (fit(own, "id") and fit(other, "id")):
        doubt = f"a guess: {shared[own, other]:,} values of {own.path} are also in {other.path}."
    is_preset = "id" in predictions.preset or "id" in outcomes.preset
    parts = [] if is_preset else further_parts((own, other), predictions.columns, outcomes.columns)
    if not parts and (count := repeats([own], predictions.columns)):
        doubt = (
            f"it repeats in {count:,} of {len(own.ids):,} predictions, and an id must name one. If "
            f"another field tells them apart on both sides, write {{parts: [A, B]}}. If each "
            f"outcome is for the latest prediction before it, set `join: latest`. {doubt}"
        )
    return Link(outcomes, Guess(own, doubt.strip()), Guess(other, doubt.strip()), parts)


def _by_names(predictions: SampledFeed, outcomes: SampledFeed) -> Link:
    doubt = "a guess from its name: no id is in both samples."
    if not (predictions.sample.is_whole and outcomes.sample.is_whole):
        doubt += " Late labels can explain that."
    guesses = [best(named(id_candidates(feed), "id"), "id") for feed in (predictions, outcomes)]
    own, other = (guess and Guess(guess.column, doubt) for guess in guesses)
    return Link(outcomes, own, other)
