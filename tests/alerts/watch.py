"""The detectors of one monitor, fed with facts directly."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from evald.views.detectors import detectors
from evald.views.detectors.spikes import Spikes

from evald.config.monitor import Monitor
from evald.join.changes import Facts, Orphans
from evald.state.keyspace import Keyspace
from evald.state.store import MemoryStore
from evald.times import DAY, MINUTE
from metrics_core import CostMatrix
from tests.alerts.traffic import START

FRAUD_MONITOR = {
    "classes": ["legit", "fraud"],
    "positive": "fraud",
    "predictions": {"topic": "scores"},
    "outcomes": {"topic": "labels"},
    "wait": "1d",
    "cost": [
        {"actual": "legit", "predicted": "fraud", "fixed": 5},
        {"actual": "fraud", "predicted": "legit", "fixed": 15, "per_amount": 1},
    ],
}
NIGHTLY = {"outcomes": {"topic": "labels", "every": "1d"}}
TWELVE_CLASSES = {"classes": list("abcdefghijkl"), "positive": None, "cost": []}
CHARGEBACKS = NIGHTLY | {"default_label": "legit", "unobserved": ["fraud"], "wait": "62d"}

_NONE = np.zeros(0, np.int64)
_NAMES = SimpleNamespace(name=lambda code: f"#{code}", names={0: "#0"})


class Watch:
    """Times are counted from START."""

    def __init__(self, views=detectors, **keys):
        self.keyspace = Keyspace(MemoryStore())
        self.clock = 0
        self._make_views, self._keys, self._views = views, FRAUD_MONITOR | keys, []
        self.restart()

    def restart(self, **edits):
        for view in self._views:
            view.save()
        self.keyspace.commit()
        self._keys |= edits
        monitor = Monitor.model_validate(self._keys)
        listed = {place: (c.fixed, c.per_amount) for place, c in monitor.listed_costs.items()}
        self.costs = CostMatrix.named(range(len(monitor.classes)), listed)
        setting = Setting(monitor, self.costs, _NAMES, [_NAMES] * len(monitor.slices))
        self._views = self._make_views(
            setting, Keyspace(self.keyspace.store, staged=self.keyspace.staged)
        )
        for view in self._views:
            view.advance(START + self.clock)
        return self

    def feed(self, until, predictions, reports=None):
        """Those of the rows that fall between the clock and `until`."""
        period = (START + self.clock, START + until)
        made = predictions[slice(*predictions.now.searchsorted(period))]
        labels = made if reports is None else reports[slice(*reports.now.searchsorted(period))]
        facts = Facts(
            START + until, made, labels, labels, labels.now, Orphans(_NONE, _NONE, _NONE), _NONE
        )
        for view in self._views:
            view.apply(facts)
            view.advance(facts.clock)
        self.clock = until
        return self

    def follow(self, until, predictions, reports=None):
        """The value of evald_cost_spike at the end of each minute from the clock on."""
        (spikes,) = (view for view in self._views if isinstance(view, Spikes))
        start, close = self.clock, spikes._close
        gauge = np.full((until - start) // MINUTE, self.is_spiking)

        # A look after each bucket finds what a scrape after each minute would, and costs far less.
        def close_and_look(end):
            close(end)
            minute = (end - START - start) // MINUTE - 1
            if gauge[minute] != spikes._incident.is_open:
                gauge[minute:] = spikes._incident.is_open

        with patch.object(spikes, "_close", close_and_look):
            for clock in [*range(start + DAY, until, DAY), until]:
                self.feed(clock, predictions, reports)
        return gauge

    @property
    def samples(self):
        return (sample for view in self._views for sample in view.snapshot())

    @property
    def is_spiking(self):
        return next(s.value for s in self.samples if s.metric.name == "evald_cost_spike") == 1

    def series(self, name):
        return {
            sample.labels: sample.value for sample in self.samples if sample.metric.name == name
        }


def spikes_in(gauge):
    """How many times it went from 0 to 1."""
    return int((np.diff(gauge.astype(int), prepend=0) == 1).sum())
