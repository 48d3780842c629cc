"""The fates that a few events will meet, found by trying the rules on copies of their entries.

A pass of the join costs as much for one event as for a hundred. So single events can be answered
from a preview, wait in the checkpoint, and take their pass together.
"""

from collections import ChainMap

from evald.join.changes import Fated
from evald.join.entry import Entry
from evald.join.journal import Journal
from evald.join.labels import unusual_fates
from evald.join.steps import EXPIRE, Steps, take_step
from evald.state.id_table import IdTable


class Preview:
    def __init__(self, entries: IdTable, rules: type[Entry], wait: int) -> None:
        self._entries, self._rules, self._wait = entries, rules, wait
        self._ahead: dict[bytes, bytes] = {}  # the entries as the previewed events leave them

    def fates(self, steps: Steps) -> list[Fated] | None:
        """Of events that follow those before. None, and no trace, if a deadline has a say."""
        journal, layout, rules = Journal(), steps.layout, self._rules
        after, slots = ChainMap({}, self._ahead), self._entries.slots(steps.ids).tolist()
        for journal.step, (id, now, kind, load) in enumerate(steps.each()):
            held = after.get(id, self._entries[slots[journal.step]])
            if held and held != take_step(rules(held, layout, Journal()), EXPIRE, now - self._wait):
                return None
            after[id] = take_step(rules(held, layout, journal), kind, load)
        self._ahead |= after.maps[0]
        return list(unusual_fates(journal, steps, journal.predicted.in_order(layout.prediction)[0]))

    def clear(self) -> None:
        """The join has taken the events themselves."""
        self._ahead.clear()
