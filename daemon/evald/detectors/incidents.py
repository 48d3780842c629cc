"""The log of incidents: all the state that the detectors have."""

import logging
from dataclasses import asdict, dataclass, field
from typing import Literal

from evald.state.keyspace import Keyspace
from evald.times import NO_TIME, format_instant

log = logging.getLogger(__name__)

Kind = Literal["cost_spike", "cost_rise", "decision_shift"]
COST_KINDS: tuple[Kind, ...] = ("cost_spike", "cost_rise")
_KEPT = 1000


@dataclass
class Blame:
    """What the evidence supports. None is where the incident is not confined."""

    excess_cost: float | None = None
    rise: float | None = None  # in the cost of an event
    actual: str | None = None
    predicted: str | None = None
    version: str | None = None
    slices: dict[str, tuple[str, float]] = field(default_factory=dict)  # with its share of errors


@dataclass
class Incident:
    kind: Kind
    onset: int
    detected: int
    usual_at: int  # the usual that was learned then holds while it is open
    counter: tuple[int, int]  # the count that opened it
    scope: int | None  # the version that did, as a digest
    level: float = 1  # of a rise in cost: a lower bound on that count over its usual
    end: int | None = None
    is_accepted: bool = False  # it ended by lasting so long that it became the usual
    blame: Blame = field(default_factory=Blame)
    number: int = 0  # the log gives it, and never to another


class IncidentLog:
    def __init__(self, name: str, keyspace: Keyspace) -> None:
        self._name = name
        self._keyspace = keyspace
        self.judged_until: int = keyspace.get("judged_until", NO_TIME)  # the next edge to be judged
        self.watched_from: int | None = keyspace.get("watched_from")
        self._numbered: dict[int, Incident] = {}
        for number, stored in sorted(keyspace.under("log").committed().items()):
            blame = Blame(**stored.pop("blame"))
            stored["counter"] = tuple(stored["counter"])
            self._numbered[int(number)] = Incident(**stored, blame=blame)

    def all(self) -> list[Incident]:
        """Oldest first."""
        return list(self._numbered.values())

    def of(self, *kinds: Kind) -> list[Incident]:
        return [incident for incident in self._numbered.values() if incident.kind in kinds]

    def open_one(self, *kinds: Kind) -> Incident | None:
        return next((incident for incident in self.of(*kinds) if incident.end is None), None)

    def open(self, incident: Incident) -> None:
        incident.number = number = max(self._numbered, default=0) + 1
        self._numbered[number] = incident
        self._store(number)
        if len(self._numbered) > _KEPT:
            oldest = next(n for n, each in self._numbered.items() if each.end is not None)
            del self._numbered[oldest]
            self._keyspace.under("log").delete(f"{oldest:012d}")
        times = map(format_instant, (incident.detected, incident.onset))
        log.warning("%s: %s found at %s; it began about %s", self._name, _title(incident), *times)

    def update(self, incident: Incident) -> None:
        self._store(incident.number)

    def close(self, incident: Incident, end: int) -> None:
        incident.end = end
        self.update(incident)
        how = "became the usual" if incident.is_accepted else "ended"
        log.warning("%s: %s %s at %s", self._name, _title(incident), how, format_instant(end))

    def save(self) -> None:
        self._keyspace.update("judged_until", self.judged_until)
        self._keyspace.update("watched_from", self.watched_from)

    def _store(self, number: int) -> None:
        self._keyspace.under("log").put(f"{number:012d}", asdict(self._numbered[number]))


def _title(incident: Incident) -> str:
    return f"a {incident.kind.replace('_', ' ')}"
