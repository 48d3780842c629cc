"""Notices a label feed that is one-sided in a way that the config does not own up to.

Both signs are runs of labels: all of one class, or none of one decision. A run is suspect once it
should have held dozens of what it lacks, going by the monitor's own history where there is one.
"""

from collections.abc import Iterator

import numpy as np

from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.views import catalog
from evald.views.facts import Facts, Ints
from evald.views.view import Setting

_MISSED = 30
_SHORTEST_RUN = 100
_RAREST_CLASS = 0.0003  # assumed of a class that the model seldom decides, until one is reported

_NEVER = np.iinfo(np.int64).max


class LabelBias:
    def __init__(self, setting: Setting, shelf: Shelf) -> None:
        self._monitor = monitor = setting.monitor
        self._shelf = shelf
        classes, decisions = len(monitor.classes), len(monitor.all_decisions)
        self._state: dict[str, Ints] = shelf.get("state") or {
            "decided": np.zeros(decisions, np.int64),
            "first_decided": np.full(decisions, _NEVER),
            "labels_by_class": np.zeros(classes, np.int64),
            "labels_by_decision": np.zeros(decisions, np.int64),
            "run_without_decision": np.zeros(decisions, np.int64),
            "run_of_class": np.zeros(classes, np.int64),  # all but one are 0
        }

    def apply(self, facts: Facts) -> None:
        state = self._state
        served = facts.predictions.is_served
        decided = facts.predictions.decision[served]
        np.add.at(state["decided"], decided, 1)
        np.minimum.at(state["first_decided"], decided, facts.predictions.arrival[served])

        counted = (facts.reports.sign > 0) & facts.reports.is_served
        if not counted.any():
            return
        actual, decision = facts.reports.actual[counted], facts.reports.decision[counted]
        np.add.at(state["labels_by_class"], actual, 1)
        np.add.at(state["labels_by_decision"], decision, 1)
        _extend_run(state["run_of_class"], actual)
        arrival = facts.reports.arrival[counted]
        for index, since in enumerate(state["first_decided"]):
            # Labels of predictions from before a decision was in use say nothing against it.
            others = (decision != index)[arrival >= since]
            carried = state["run_without_decision"][index] if others.all() else 0
            state["run_without_decision"][index] = carried + _trailing(others)

    def advance(self, clock: int) -> None:
        pass

    def interrupt(self, clock: int) -> None:
        pass

    def snapshot(self) -> Iterator[Sample]:
        if self._monitor.default_label is None:
            yield catalog.LABELS_ONE_SIDED.sample(self._is_one_sided())
        for index, name in enumerate(self._monitor.all_decisions):
            if index not in (*self._monitor.unobserved_indexes, self._monitor.default_index):
                yield catalog.DECISION_UNLABELLED.sample(self._is_unlabelled(index), name)

    def save(self) -> None:
        self._shelf.put("state", self._state)

    def _is_one_sided(self) -> bool:
        state = self._state
        only = int(state["run_of_class"].argmax())
        run, labels = state["run_of_class"][only], state["labels_by_class"]
        if others := labels.sum() - labels[only]:
            share = others / (labels.sum() - run)
        elif only == state["decided"].argmax():
            share = _RAREST_CLASS
        else:
            share = 1 - state["decided"][only] / max(1, state["decided"].sum())
        return bool(run >= _SHORTEST_RUN and run * share >= _MISSED)

    def _is_unlabelled(self, decision: int) -> bool:
        state = self._state
        run, labels = state["run_without_decision"][decision], state["labels_by_decision"]
        if labels[decision]:
            share = labels[decision] / (labels.sum() - run)
        else:
            share = state["decided"][decision] / max(1, state["decided"].sum())
        return bool(run >= _SHORTEST_RUN and run * share >= _MISSED)


def _trailing(flags: np.typing.NDArray[np.bool_]) -> int:
    """How many at the end are true."""
    return len(flags) if flags.all() else int(flags[::-1].argmin())


def _extend_run(runs: Ints, classes: Ints) -> None:
    last = classes[-1]
    same = classes == last
    carried = runs[last] if same.all() else 0
    runs[:] = 0
    runs[last] = carried + _trailing(same)
