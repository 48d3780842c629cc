"""Requests go through the join together, and each is told the fates of its own events.

The join says what happened at each instant. So each request is given an arrival of its own.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from evald.decode.columns import Events
from evald.join.changes import Fated

Fates = dict[str, dict[str, int]]  # by stream, then by fate

# Only an event's own coming gives these. The end of a wait, which may fall at the same moment,
# gives others. The last name is for the events that met none of them.
_AT_ONCE = {
    "predictions": (("duplicate", "conflict", "too_many_versions", "in_sample"), "new"),
    "outcomes": (("correction", "duplicate", "stale", "conflict", "ignored", "waiting"), "paired"),
}


def distinct_arrivals(arrivals: Iterable[int], clock: int, others: Events) -> Iterator[int]:
    """Each is put off by a microsecond or so, past the clock, the one before and other events."""
    taken = {*others.predictions["arrival"].tolist(), *others.outcomes["arrival"].tolist()}
    for arrival in arrivals:
        clock = max(arrival, clock + 1)
        while clock in taken:
            clock += 1
        yield clock


def fates_of(
    requests: Sequence[Events], arrivals: Sequence[int], fated: Iterable[Fated]
) -> Iterator[Fates]:
    """Fates that none of a request's events met are left out."""
    counts = defaultdict[int, Counter[tuple[str, str]]](Counter)
    for now, stream, fate in fated:
        counts[now][stream, fate] += 1
    for events, arrival in zip(requests, arrivals, strict=True):
        sizes = {"predictions": len(events.predictions), "outcomes": len(events.labelled_ids)}
        yield {
            stream: _of_stream(stream, size, counts[arrival])
            for stream, size in sizes.items()
            if size
        }


def _of_stream(stream: str, size: int, counts: Counter[tuple[str, str]]) -> dict[str, int]:
    names, usual = _AT_ONCE[stream]
    met = {fate: n for (own, fate), n in counts.items() if own == stream and fate in names}
    rest = size - sum(met.values())
    return {usual: rest} | met if rest else met
