"""What the join did with one request, told from the ledger's counts before and after it."""

from collections import Counter

from evald.decode.columns import Events

Counts = Counter[tuple[str, ...]]
Fates = dict[str, dict[str, int]]  # by stream, then by fate

# Only an event's own coming gives these. The end of a wait, which may fall at the same moment,
# gives others. The last name is for the events that met none of them.
_AT_ONCE = {
    "predictions": (("duplicate", "conflict", "too_many_versions", "in_sample"), "new"),
    "outcomes": (("paired", "correction", "duplicate", "stale", "conflict", "ignored"), "waiting"),
}


def fates_of(events: Events, before: Counts, after: Counts) -> Fates:
    """No other events may have been applied in between. Fates that none met are left out."""
    sizes = {"predictions": len(events.predictions), "outcomes": len(events.labelled_ids)}
    fates = {}
    for stream, (names, rest) in _AT_ONCE.items():
        if sizes[stream]:
            met = {n: after["fate", stream, n] - before["fate", stream, n] for n in names}
            met[rest] = sizes[stream] - sum(met.values())
            fates[stream] = {name: count for name, count in met.items() if count}
    return fates
