"""The view that finds cost spikes. It cuts the served traffic into buckets and has each judged."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from evald.snapshot import Sample
from evald.state.shelf import Shelf
from evald.times import DAY, MINUTE, NO_TIME
from evald.views.detectors import catalog
from evald.views.detectors.cadence import Batches, Bucket
from evald.views.detectors.counters import EXPOSURE, TALLY, TESTED, Counters
from evald.views.detectors.culprit import Culprit
from evald.views.detectors.cusum import Cusum
from evald.views.detectors.delays import DelayExposure
from evald.views.detectors.exposure import PROMPT, WHOLE, Exposure, PairExposure
from evald.views.detectors.incident import Incident
from evald.views.detectors.traffic import Traffic
from evald.views.facts import Bools, Facts, Floats, Ints, Paired, Predicted
from evald.views.view import Setting

_MEMORY = 14 * DAY
_CALM = 0.3  # below this evidence, slices and delays go on learning


class Spikes:
    def __init__(self, setting: Setting, shelf: Shelf) -> None:
        monitor = setting.monitor
        self._setting = setting
        self._shelf = shelf
        self._batches = Batches.of(monitor)
        self._counters = Counters(setting.costs)

        opened, closed = shelf.get("open", {}), shelf.get("closed", {})
        self._origin: int = opened.get("origin", NO_TIME)
        self._bucket = Bucket(**opened.get("bucket", {}))
        self._tallies = defaultdict[int, Floats](self._counters.empty)
        self._tallies |= {scope: TALLY.stacked(t) for scope, t in opened.get("tallies", {}).items()}
        self._traffic = Traffic(opened.get("traffic", {}))
        self.exposure: Exposure = (
            PairExposure(self._counters, opened.get("exposure", {}))
            if monitor.default_label is None
            else DelayExposure(opened.get("exposure", {}))
        )
        self._culprits = {
            name: Culprit(*(part.get("slices", {}).get(name, {}) for part in (opened, closed)))
            for name in monitor.slices
        }
        self._prices = closed.get("prices", self._counters.prices)
        self._incident = Incident(monitor, self._counters, closed.get("incident", {}))
        self._cusums = {scope: Cusum.restored(s) for scope, s in closed.get("cusums", {}).items()}
        self._cusum(WHOLE)
        self._unsaved = {"closed"}

    def apply(self, facts: Facts) -> None:
        if not len(facts.predictions) and not len(facts.reports):
            return
        predictions = facts.predictions.where(_counts(facts.predictions))
        reports = facts.reports.where(_counts(facts.reports))
        if self._origin == NO_TIME:
            firsts = [int(rows.now[0]) for rows in (predictions, reports) if len(rows)]
            if not firsts:
                return
            self._origin = min(firsts)
            self._bucket = Bucket(self._origin // MINUTE * MINUTE)

        pacing = self._pacing(reports)
        made = labelled = paced = 0
        while True:
            end = self._end(pacing[paced:])
            made_by, labelled_by, paced_by = (
                int(times.searchsorted(end)) for times in (predictions.now, reports.now, pacing)
            )
            if made_by > made or labelled_by > labelled:
                self._bucket.add(pacing[paced:paced_by])
                self._add(predictions[made:made_by], reports[labelled:labelled_by])
            if end > facts.clock:
                return
            self._close(end)
            made, labelled, paced = made_by, labelled_by, paced_by

    def advance(self, clock: int) -> None:
        while self._origin != NO_TIME and (end := self._end(np.zeros(0, np.int64))) <= clock:
            self._close(end)

    def interrupt(self, clock: int) -> None:
        """A gap takes errors and exposure alike, or only reports: neither looks like a rise."""

    @property
    def usual_cost(self) -> float | None:
        """For a unit of exposure."""
        return self._counters.cost_rate(self._cusums[WHOLE].usual)

    def snapshot(self) -> Iterator[Sample]:
        yield catalog.COST_SPIKE.sample(self._incident.is_open)
        yield catalog.SPIKE_EVIDENCE.sample(self._incident.evidence)
        evidence = self._cusums[WHOLE].evidence
        for cell in self._counters.costly_cells:
            yield catalog.CELL_EVIDENCE.sample(evidence[cell], *self._cell_names(cell))
        if self._setting.monitor.default_label is None:
            yield from catalog.USUAL_COST.if_defined(self.usual_cost)
        if self._incident.is_open:
            yield from self._blame()

    def save(self) -> None:
        if "open" in self._unsaved:
            opened = {
                "origin": self._origin,
                "bucket": vars(self._bucket),
                "tallies": {scope: TALLY.named(tally) for scope, tally in self._tallies.items()},
                "traffic": self._traffic.state(),
                "exposure": self.exposure.state(),
                "slices": {name: culprit.recent for name, culprit in self._culprits.items()},
            }
            self._shelf.put("open", opened)
        if "closed" in self._unsaved:
            closed = {
                "prices": self._prices,
                "incident": self._incident.state(),
                "cusums": {scope: cusum.state() for scope, cusum in self._cusums.items()},
                "slices": {name: culprit.usual for name, culprit in self._culprits.items()},
            }
            self._shelf.put("closed", closed)
        self._unsaved.clear()

    def _pacing(self, reports: Paired) -> Ints:
        """The times of the labels that fill a bucket. Only costly ones can be news of a spike."""
        if self._batches.every:
            return reports.now  # any label shows that its batch is still coming
        return reports.now[self._counters.costly(reports)[0]]

    def _end(self, labels: Ints) -> int:
        since = self._incident.since if self._incident.is_open else self._origin
        return self._bucket.end(labels, self._batches, self.exposure.pace, since)

    def _add(self, predictions: Predicted, reports: Paired) -> None:
        self._unsaved.add("open")
        self._traffic.add(predictions)
        for scope, rows, tested in self.exposure.add(predictions, reports, self._origin):
            tally = self._counters.tally(rows, tested)
            self._tallies[scope] += tally
            if scope != PROMPT:
                self._tallies[WHOLE] += tally
        if self._culprits:
            costly, layers = self._counters.top_layers(reports)
            for dimension, culprit in enumerate(self._culprits.values()):
                culprit.add(reports.slices[costly, dimension], layers, reports.sign[costly])

    def _close(self, end: int) -> None:
        start = self._bucket.start
        exposures = self.exposure.close(self._traffic, start, end)
        versions = exposures.keys() - {WHOLE, PROMPT}
        if len(versions) == 1 and not self._incident.is_open:
            del exposures[versions.pop()]  # a lone version is the whole
        credit = 1 if self._incident.is_open else self.exposure.credit
        for scope, exposure in exposures.items():
            tally = self._tallies[scope]
            tally[EXPOSURE] = exposure
            if credit < 1:
                tally[TESTED] *= credit  # as if the missing labels were of right answers
                tally *= credit  # and the bucket teaches little
        if self._prices != self._counters.prices:
            self._forget_layers()

        was_open = self._incident.is_open
        self._test({scope: self._tallies[scope] for scope in exposures}, start, end)
        self._incident.judge(self._cusums, end)
        # A young monitor forgets fast, as its labels have not yet settled into their usual mix.
        memory = min(max(_MEMORY, self._setting.monitor.wait or 0), (end - self._origin) / 2)
        keep = max(math.exp(credit * (start - end) / memory), 0.9) if exposures[WHOLE] else 1
        self._learn(keep, was_open, list(exposures))

        self._bucket = Bucket(end)
        self._tallies.clear()
        self._unsaved = {"open", "closed"}

    def _test(self, tallies: dict[int, Floats], start: int, end: int) -> None:
        for scope in self._cusums.keys() - tallies.keys():
            if scope not in self._traffic.versions:
                del self._cusums[scope]
            elif self._cusums[scope].evidence.any():
                self._cusums[scope].restart()
        ratio = self._setting.monitor.alerts.spike.ratio
        for scope, tally in tallies.items():
            cusum = self._cusum(scope)
            cusum.test(tally, cusum.baseline(self._cusums[WHOLE].usual), ratio, start, end)

    def _learn(self, keep: float, was_open: bool, scopes: list[int]) -> None:
        troubled = was_open or self._incident.is_open
        for scope in scopes:
            cusum = self._cusums[scope]
            if not troubled:
                cusum.learn(keep)
            cusum.restart(cusum.evidence == 0)
        calm = not troubled and self._incident.evidence < _CALM
        self.exposure.learn(keep if calm else None)
        for culprit in self._culprits.values():
            if calm:
                culprit.learn(keep)
            elif was_open and not self._incident.is_open:
                culprit.recent.clear()

    def _forget_layers(self) -> None:
        """After an edit of the costs. Cells keep sums and are priced anew; layers cannot be."""
        self._prices = self._counters.prices
        for tally in self._tallies.values():
            tally[:, self._counters.layers] = 0
        for cusum in self._cusums.values():
            cusum.forget(self._counters.layers)
        self._culprits = {name: Culprit({}, {}) for name in self._culprits}

    def _cusum(self, scope: int) -> Cusum:
        if scope not in self._cusums:
            self._cusums[scope] = Cusum.new(self._counters.empty())
        return self._cusums[scope]

    def _blame(self) -> Iterator[Sample]:
        if cause := self._incident.cause(self._cusums):
            scope, cell, rise = cause
            version = "*" if scope in (WHOLE, PROMPT) else self._setting.versions.name(scope)
            names = ("*", "*") if cell is None else self._cell_names(cell)
            yield catalog.SPIKE_RISE.sample(rise, version, *names)
        for (name, culprit), table in zip(
            self._culprits.items(), self._setting.slices, strict=True
        ):
            if found := culprit.find():
                code, share = found
                yield catalog.SPIKE_SLICE.sample(share, name, table.name(code))

    def _cell_names(self, cell: int) -> tuple[str, str]:
        monitor = self._setting.monitor
        actual, decision = divmod(cell, len(monitor.all_decisions))
        return monitor.classes[actual], monitor.all_decisions[decision]


def _counts(rows: Predicted) -> Bools:
    return rows.is_served & (rows.now > NO_TIME)
