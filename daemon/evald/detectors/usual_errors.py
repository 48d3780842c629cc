"""How many costly errors some predictions should have shown by now.

Errors are counted with the predictions that made them, so labels that come in a burst, in office
hours or as a backfill bring no more than those predictions were always going to show. Each counter
has two patterns, for each prediction and for each hour, and the higher one is expected: errors may
follow the volume, or be steady while honest traffic swings. That is scaled by the share of its
labels that has had time to come, which is learned as in an actuary's chain ladder.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evald.config.monitor import Monitor
from evald.detectors.past import LEAST_AGE, Past
from evald.detectors.pattern import learn
from evald.detectors.scan import Scan, in_buckets
from evald.join.changes import Bools, Censoring, Floats, Ints
from evald.summaries.history.history import History
from evald.summaries.history.scales import DELAY_EDGES, NO_OCTAVE
from evald.summaries.history.sums import Sums, grouped, select
from evald.summaries.history.tables import LABELS, SCORES
from evald.times import DAY, HOUR

ANY = -1
ALL_ERRORS = (ANY, 0)  # a counter is a cell or ANY, and the least octave of the amount
WITH_AMOUNTS = (ANY, 1)

_MOST_CELLS = 12  # the others are watched only in the total
_LARGE_SHARES = (0.5, 0.25, 0.1)  # of the errors whose cost depends on their amount
_LONGEST_HORIZON = 120 * DAY
LEAST_ERRORS, LEAST_LABELS = 10, 1000  # either is enough to learn from
_TINY = 1e-9
_SLACK = 12 * HOUR  # by which labels may be early; those of the first day may all come at once


class Tally(NamedTuple):
    """Arrays of (counters, windows, moments), in events."""

    seen: Floats
    expected: Floats


class Losses:
    """What each cell loses against the right answer."""

    def __init__(self, monitor: Monitor) -> None:
        costs = monitor.cost_matrix
        self.decisions = costs.fixed.shape[1]
        # Where a right answer earns something, a wrong one also costs that gain.
        self._fixed, self._per_amount = (
            (part - np.minimum(part.diagonal(), 0)[:, None]).ravel()
            for part in (costs.fixed, costs.per_amount)
        )
        self.is_costly: Bools = (self._fixed > 0) | (self._per_amount > 0)
        self.is_by_amount: Bools = self._per_amount > 0

    def priced(self, rows: Sums) -> Sums:
        cell = rows["actual"] * self.decisions + rows["decision"]
        loss = self._fixed[cell] * rows["w"] + self._per_amount[cell] * rows["wa"]
        return rows | {"cell": cell, "loss": loss}

    def members(self, counters: list[tuple[int, int]], rows: Sums) -> Bools:
        """Which rows each counter counts."""
        cell = rows["cell"]
        large = self.is_by_amount[cell] * rows["octave"].clip(0)
        return np.array(
            [
                cell == own if own != ANY else self.is_costly[cell] & (large >= octave)
                for own, octave in counters
            ]
        )


@dataclass(frozen=True)
class Evidence:
    """What a scan needs of the history, for all served versions or for one."""

    scan: Scan
    labels: Sums
    volume: Floats
    share: Floats  # of all the served predictions, in each bucket


class UsualErrors:
    def __init__(self, history: History, monitor: Monitor, past: Past, horizon: int) -> None:
        self._history = history
        self._has_all_labels = monitor.default_label is None
        self.losses = losses = Losses(monitor)
        self.past = past
        made = _reportable(past.read(history, SCORES))
        volume = past.spread_out(made["place"], made["w"][None])[0]
        self.versions = grouped(made, ["version"], ["count"])

        # A band of delay is used once it is complete for a fair part of the predictions.
        ages = past.now - past.width - past.times
        complete = np.append(0, volume.cumsum())[(-ages).searchsorted(-DELAY_EDGES, "right")]
        self._bands = int(np.sum((complete > volume.sum() / 5) & (horizon >= DELAY_EDGES)))
        labels = losses.priced(past.read(history, LABELS))
        is_in = ages[labels["place"]] >= DELAY_EDGES[labels["band"]]
        labels = select(labels, is_in & (labels["band"] < self._bands))

        self.counters = _choose_counters(labels, losses)
        members = losses.members(self.counters, labels)
        self.events, weight, loss = (
            members @ labels[k].astype(float) for k in ("count", "w", "loss")
        )
        self.labels = int(labels["count"].sum())
        self.is_learned = past.now - past.start >= LEAST_AGE and (
            self.events[0] >= LEAST_ERRORS or self.labels >= LEAST_LABELS
        )
        if not self.is_learned:
            return
        self.weight_each = np.where(self.events > 0, weight / self.events.clip(1), 1)
        self.loss_each = (loss / self.events.clip(1)).clip(0)

        # The last row is for all labels, right or wrong, by their weight.
        counted = np.vstack([members * labels["count"], labels["w"]])
        by_band = np.array([np.bincount(labels["band"], row, self._bands) for row in counted])
        by_band = by_band.clip(0) / complete[: self._bands]
        self.labels_each = float(by_band[-1].sum())
        by_band[by_band.sum(axis=1) == 0] = by_band[-1] + _TINY
        self._delays = by_band / by_band.sum(axis=1, keepdims=True)

        # When the first of any counter's labels come, and when most or all of every one's have.
        come = self._delays[:-1][self.events >= min(LEAST_ERRORS, self.events.max())].cumsum(axis=1)
        self.first_delay = int(DELAY_EDGES[(come >= 0.005).argmax(axis=1).min()])
        self.slow_delay, self.last_delay = (
            int(DELAY_EDGES[(come >= share).argmax(axis=1).max()]) for share in (0.9, 0.99)
        )

        maturity = np.pad(self._delays[:-1].cumsum(axis=1), ((0, 0), (1, 0)))
        maturity = maturity[:, DELAY_EDGES[: self._bands].searchsorted(ages, "right")]
        counts, is_calm = past.spread_out(labels["place"], counted[:-1]), past.is_calm
        # Where no label came at all, it was the feed that stopped and not the errors.
        maturity = maturity * self._fed(past, labels, volume, ages)
        is_large = np.array([octave > 0 for _, octave in self.counters])
        maturity[np.ix_(is_large, labels["place"][labels["octave"] == NO_OCTAVE])] = 0
        self._by_volume = learn(counts, maturity * volume, past.times, is_calm)
        self._by_time = learn(counts, maturity * (volume > 0) * past.width, past.times, is_calm)
        patterns = (self._by_volume, self._by_time)
        self.burstiness = self._shared(np.minimum(*(p.burstiness for p in patterns)))
        self._daily_variance = np.minimum(*(p.daily_variance for p in patterns))

        costs = monitor.cost_matrix
        cell = (labels["actual"], labels["decision"])
        paid = costs.fixed[cell] * labels["w"] + costs.per_amount[cell] * labels["wa"]
        gains = (paid - labels["loss"] * members[0]) @ (1 / complete[labels["band"]])
        rate = self._by_volume.rates(past.times)[0] @ volume / volume.sum()
        self.cost_each = float(rate * self.loss_each[0] + gains)  # of a prediction
        labelled = self.labels_each if self._has_all_labels else 1
        self.loss_of_an_event = float(rate * self.loss_each[0] / labelled)
        self.usual_cost = self.cost_each / labelled

    def variance(self, scan: Scan) -> Floats:
        """Of the true rate in each window: days differ, and the usual is an estimate."""
        days = (scan.lengths / DAY).clip(1)
        unsure = self.burstiness / self.events.clip(1)
        return np.asarray(self._daily_variance[:, None, None] / days**0.75 + unsure[:, None, None])

    def gather(self, scan: Scan) -> dict[int | None, Evidence]:
        """For all served versions, under None, and for each where there are several."""
        made = _reportable(scan.read(self._history, SCORES))
        labels = self.losses.priced(scan.read(self._history, LABELS))
        labels = select(labels, labels["band"] < self._bands)
        volume = scan.spread_out(made["place"], made["w"][None])[0]
        found: dict[int | None, Evidence] = {
            None: Evidence(scan, labels, volume, 1.0 * (volume > 0))
        }
        versions = np.unique(made["version"])
        for version in versions if len(versions) > 1 else ():
            own = scan.spread_out(made["place"], (made["w"] * (made["version"] == version))[None])[
                0
            ]
            its = select(labels, labels["version"] == version)
            found[int(version)] = Evidence(scan, its, own, own / volume.clip(_TINY))
        return found

    def tally(self, evidence: Evidence, is_generous: bool) -> Tally:
        """A generous tally expects as many as may be in by now, and the other the likeliest."""
        scan, labels = evidence.scan, evidence.labels
        members = self.losses.members(self.counters, labels)
        counted = [members * labels["count"], labels["w"][None]]
        if is_weighted := not np.array_equal(labels["w"], labels["count"]):
            counted.append(members * labels["w"] / self.weight_each[:, None])
        sums, size = self._sums(scan, labels, np.vstack(counted)), len(self.counters)
        # One heavy weight is no rise, and nor is a larger sample with lighter weights.
        seen = np.minimum(sums[:size], sums[size + 1 :]) if is_weighted else sums[:size]

        times = scan.times
        by_volume = self._by_volume.rates(times) * evidence.volume
        by_time = self._by_time.rates(times) * evidence.share * scan.width
        delays, shares = DELAY_EDGES[: self._bands], self._delays[:-1]
        soonest = np.where(delays <= DAY, 0, delays - _SLACK) if is_generous else delays
        expected = scan.sums(by_volume, soonest, shares)
        if is_generous:
            expected = np.maximum(expected, scan.sums(by_time, soonest, shares))
        if self._has_all_labels:
            labelled = sums[size] / max(self.labels_each, _TINY)  # in predictions
            due = scan.sums(evidence.volume[None], delays, self._delays[-1:])
            if not is_generous:
                expected *= (labelled / due.clip(_TINY)).clip(max=1)
            elif (
                early := (labelled - due) / scan.sums(evidence.volume[None]).clip(_TINY)
            ).max() > 0:
                # Labels may come sooner, or for more predictions, than they used to.
                hurried = scan.sums(by_volume, delays, shares) + early.clip(0) * scan.sums(
                    by_volume
                )
                expected = np.maximum(expected, hurried)
        return Tally(seen, expected)

    def loss(self, evidence: Evidence) -> Floats:
        """What the errors of each window really cost."""
        labels = evidence.labels
        losses = labels["loss"] * self.losses.is_costly[labels["cell"]]
        return np.asarray(self._sums(evidence.scan, labels, losses[None])[0])

    def reported(self, start: int, end: int) -> tuple[float, float]:
        """The labels that should come in this time, and their cost, going by the predictions."""
        edges = np.append(0, DELAY_EDGES[: self._bands])
        first = max(start - int(edges[-1]), 0)
        made = _reportable(self._history.around(SCORES, first, end, min(end - first, 365 * DAY)))
        middle = np.minimum(made["bucket"] + HOUR // 2, end)
        due = []
        for delays in self._delays[[-1, 0]]:
            curve = np.append(0, delays.cumsum())
            come = np.interp(end - middle, edges, curve) - np.interp(start - middle, edges, curve)
            due.append(float(made["w"] @ come))
        return due[0] * self.labels_each, due[1] * self.cost_each

    def _shared(self, burstiness: Floats) -> Floats:
        """A counter of several cells has bursts as large as those of any that matters in it."""
        is_cell = np.array([cell != ANY for cell, _ in self.counters])
        losses = self.events * self.loss_each
        worst = burstiness[is_cell & (losses >= losses[0] / 4)].max(initial=1)
        return np.where(is_cell, burstiness, np.maximum(burstiness, worst))

    def _fed(self, past: Past, labels: Sums, volume: Floats, ages: Ints) -> Floats:
        if not self._has_all_labels:
            return np.ones(len(volume))
        curve = np.append(0, self._delays[-1].cumsum())
        due = (
            volume
            * self.labels_each
            * curve[DELAY_EDGES[: self._bands].searchsorted(ages, "right")]
        )
        seen = past.spread_out(labels["place"], labels["w"][None])[0]
        each = labels["w"].sum() / max(self.labels, 1)
        return np.where((due > 2 * LEAST_ERRORS * each) & (seen < due / 4), 0.0, 1.0)

    def _sums(self, scan: Scan, labels: Sums, counted: Floats) -> Floats:
        sums = np.zeros((len(counted), len(scan.far), len(scan.edges)))
        for band in np.flatnonzero(np.bincount(labels["band"])).tolist():
            rows, delay = np.flatnonzero(labels["band"] == band), DELAY_EDGES[band : band + 1]
            if in_buckets(delay, scan.width) < scan.far.max():
                series = scan.spread_out(labels["place"][rows], counted[:, rows])
                sums += scan.sums(series, delay, np.ones((len(counted), 1)))
        return sums


def _reportable(made: Sums) -> Sums:
    return select(made, made["served"] & (made["censoring"] != Censoring.CENSORED))


def horizon_of(history: History, monitor: Monitor, past: Past) -> int:
    """Twice the delay of the slow labels of an ordinary day. Later ones are news of the past."""
    losses = Losses(monitor)
    rows = history.buckets(LABELS, DAY, past.end - _LONGEST_HORIZON, past.end)
    rows = losses.priced(select(rows, rows["bucket"] + DELAY_EDGES[rows["band"]] <= past.now))
    rows = grouped(
        select(rows, losses.is_costly[rows["cell"]]), ["cell", "bucket", "band"], ["count"]
    )
    slowest = [0]
    for cell in np.argsort(-np.bincount(rows["cell"], rows["count"]))[:_MOST_CELLS]:
        own = select(rows, rows["cell"] == cell)
        if len(own["count"]):
            _, first, day = np.unique(own["bucket"], return_index=True, return_inverse=True)
            running = own["count"].cumsum()
            before, totals = (running - own["count"])[first], np.bincount(day, own["count"])
            bands = own["band"][running.searchsorted(before + 0.9 * totals).clip(max=len(day) - 1)]
            slowest.append(int(np.sort(bands)[(len(bands) - 1) // 2]))
    return int(np.clip(2 * DELAY_EDGES[max(slowest)], DAY, _LONGEST_HORIZON))


def _choose_counters(labels: Sums, losses: Losses) -> list[tuple[int, int]]:
    by_cell = np.bincount(labels["cell"], labels["loss"], len(losses.is_costly))
    cells = [c for c in np.argsort(-by_cell, kind="stable").tolist() if losses.is_costly[c]]
    sized = select(labels, losses.is_by_amount[labels["cell"]] & (labels["octave"] != NO_OCTAVE))
    by_octave = np.bincount(sized["octave"], sized["count"], 1)
    above = by_octave[::-1].cumsum()[::-1] / max(by_octave.sum(), 1)
    octaves = {int(np.abs(above - share).argmin()) for share in _LARGE_SHARES if by_octave.any()}
    large = [(ANY, octave) for octave in sorted(octaves) if octave > 1 and above[octave] < above[1]]
    large = [WITH_AMOUNTS, *large] if large else []
    return [ALL_ERRORS, *((cell, 0) for cell in sorted(cells[:_MOST_CELLS])), *large]
