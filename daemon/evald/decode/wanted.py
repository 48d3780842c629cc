"""Which parts of a message are looked at, so that a parser need not build the others."""

from collections import defaultdict

from evald.config.paths import Step

# The steps from a value to each part of it that is looked at.
Wanted = frozenset[tuple[Step, ...]]

WHOLE: Wanted = frozenset({()})
NOTHING: Wanted = frozenset()


def by_key(wanted: Wanted) -> dict[str, Wanted] | None:
    """What is wanted of the value under each key. None unless it is reached by keys alone."""
    rests = defaultdict(set)
    for steps in wanted:
        if not steps or not isinstance(steps[0], str):
            return None
        rests[steps[0]].add(steps[1:])
    return {key: frozenset(rest) for key, rest in rests.items()}
