"""How fast the labels of each cell come, and so what share of a period's has come.

As in an actuary's chain ladder, each band of delay is measured on just the predictions that are old
enough to have been through it: its labels, over those predictions. The curve is trusted only once
it is seen to end, for a class that is three days late leaves no trace in the first two.
"""

from dataclasses import replace

import numpy as np

from metrics_core.cohorts import Cohorts, divided, kept
from metrics_core.summary import Floats

MATURE = 0.95
_LEAST_COMPLETE = 0.1  # the share of the predictions that must have been through a band
_LEAST_OF_A_CLASS, _LEAST_REPORTS, _LEAST_LABELS = 5, 20, 100
_CELL_PRIOR = 10  # labels; a cell with fewer follows its class or, among many, all the errors
_DAY = 86_400
_PATIENCE = 14 * _DAY  # stands for a `wait` that is not given
_BEYOND_CHANCE = 3


class DelayCurves:
    """`edges` end the bands. With a `default` class, only the others' labels are awaited."""

    def __init__(
        self, past: Cohorts, edges: Floats, wait: float | None, default: int | None = None
    ) -> None:
        self.default = default
        self._wait = np.inf if wait is None else wait
        edges = np.minimum(edges[: edges.searchsorted(self._wait) + 1], self._wait)
        made = past.made_by("w", "period", "decision")
        complete = made.T @ (past.youngest[:, None] >= edges)
        bands = int(np.sum(complete.sum(axis=0) > _LEAST_COMPLETE * made.sum()))
        self._edges, complete = edges[:bands], complete[:, :bands]

        rows = kept(past.labelled, past.labelled["band"] < bands)
        rows = kept(rows, past.youngest[rows["period"]] >= edges[rows["band"]])
        counts = past.table(rows, rows["count"], "decision", "actual").clip(0)[..., None]
        weights = np.zeros((*counts.shape[:2], bands))
        np.add.at(weights, (rows["decision"], rows["actual"], rows["band"]), rows["w"])
        by_cell = divided(weights.clip(0), complete[:, None])
        self._yields = by_cell.sum(axis=2)  # the weight of labels that a prediction ends up with
        self._label_weight = float(divided(weights.sum(), counts.sum(), 1))

        self._is_known = counts.sum(axis=(0, 2)) >= _LEAST_OF_A_CLASS
        if default is not None:
            self._is_known[default] = False
        by_cell_in_all = made.sum(axis=0)[:, None, None] * by_cell
        by_class = by_cell_in_all.sum(axis=0)
        by_class = _shares(np.where(self._is_known[:, None], by_class, by_class.sum(axis=0)))
        # Errors may be slow in every class, as appeals are, so together they count as one more.
        self._is_error = np.eye(*counts.shape[:2]) == 0
        self._is_error &= counts[self._is_error].sum() >= _LEAST_OF_A_CLASS
        of_errors = _shares(by_cell_in_all[self._is_error].sum(axis=0))
        self._curves = np.vstack([by_class[self._is_known], *[of_errors] * bool(of_errors.any())])
        prior = np.where(self._is_error[..., None] & (past.shape[2] > 2), of_errors, by_class)
        by_cell = _shares(counts * _shares(by_cell) + _CELL_PRIOR * prior)
        self._shares = np.concatenate([by_cell, by_class[None]])
        least = _LEAST_LABELS if default is None else _LEAST_REPORTS
        self.are_learned = bool(
            counts.sum() >= least and self._is_known.any() and self._have_ended(past)
        )

    def delay_of(self, share: float) -> float:
        """The time in which the slowest class gets this share of its labels."""
        come = self._curves.cumsum(axis=1).min(axis=0)
        return float(self._edges[min(come.searchsorted(share), len(come) - 1)])

    def in_whole_bands(self, cohorts: Cohorts) -> Cohorts:
        """As they stood when each last completed a band: within one, the curve is only a guess."""
        last = (self._edges.searchsorted(cohorts.youngest, "right") - 1).clip(0)
        rows, ages = cohorts.labelled, self._edges[last]
        labelled = kept(rows, rows["band"] <= last[rows["period"]])
        return replace(cohorts, youngest=ages, oldest=ages, labelled=labelled)

    def usually_come(self, youngest: Floats, oldest: Floats) -> Floats:
        """Indexed [period, decision, class]. One more decision stands for any that is not known."""
        passed = self._passed(youngest, oldest)
        return np.asarray(np.tensordot(passed, self._shares, (1, 2)).clip(0, 1))

    def come(self, cohorts: Cohorts) -> Floats:
        """The same, but put back or forward in periods whose labels are plainly off the usual pace.

        A nightly batch is always so, and a feed that has stopped.
        """
        come = self.usually_come(cohorts.youngest, cohorts.oldest)
        if self.default is not None:
            return come
        whole = cohorts.made_by("w", "period", "decision")[..., None] * self._yields
        due, seen = (whole * come[:, :-1]).sum(axis=(1, 2)), cohorts.labelled_by("w", "period")
        is_off = (seen - due) ** 2 > _BEYOND_CHANCE**2 * self._label_weight * due
        is_off &= cohorts.youngest < min(self._wait, 2 * max(self.delay_of(0.99), _DAY))
        pace = np.where(is_off, divided(seen, due, 1), 1)
        return np.asarray((come * pace[:, None, None]).clip(max=1))

    def maturity(self, cohorts: Cohorts) -> float | None:
        """The share of their labels that has come, for the slowest class.

        Until the curves are learned it is a lower bound: all that are out may be of the rarest.
        """
        if self.are_learned:
            whole = cohorts.made_by("w", "period", "decision")[..., None] * self._yields
            due, whole = (whole * self.come(cohorts)[:, :-1]).sum(axis=0), whole.sum(axis=0)
            due, whole = (
                np.append(cells.sum(axis=0)[self._is_known], cells[self._is_error].sum())
                for cells in (due, whole)
            )
            shares = divided(due, whole, np.inf)
            return float(shares.min()) if np.isfinite(shares.min()) else None
        made, is_open = cohorts.made_by("labellable", "period"), cohorts.youngest < self._wait
        if not made.sum():
            return None
        if self.default is not None:
            return float(made[cohorts.youngest >= self._wait].sum() / made.sum())
        out = (made - cohorts.labelled_by("count", "period")).clip(0) @ is_open
        by_class = np.sort(cohorts.labelled_by("count", "actual"))
        rarest = by_class[-max(2, int(np.count_nonzero(by_class)))]
        return float(divided(rarest, rarest + out, 1))

    def usual_maturity(self, youngest: float, oldest: float) -> float:
        """Of a steady stream of predictions between these ages."""
        edges = np.linspace(youngest, oldest, 25)
        return float(self.slowest(edges[:-1], edges[1:]).mean())

    def slowest(self, youngest: Floats, oldest: Floats) -> Floats:
        """For each period, the least share that has usually come of any class."""
        return np.asarray((self._passed(youngest, oldest) @ self._curves.T).min(axis=1))

    def _passed(self, youngest: Floats, oldest: Floats) -> Floats:
        """How much of each band each period has been through."""
        ages = np.linspace(youngest, oldest, 9)[1::2, :, None]
        starts = np.append(0, self._edges[:-1])
        passed: Floats = ((ages - starts) / (self._edges - starts)).clip(0, 1).mean(axis=0)
        passed[:, 0] = 1  # the first band holds the labels that come with their prediction
        return passed

    def _have_ended(self, past: Cohorts) -> bool:
        reach = self._edges[-1]
        if reach >= self._wait:
            return True
        late = self._curves @ (self._edges > reach / 2)
        is_flat = late.max() <= 1 - MATURE
        if self.default is not None:
            return bool(is_flat and reach >= self._wait / 2)
        if is_flat and self._wait == np.inf and reach >= _PATIENCE:
            return True
        if self._is_known.sum() < 2:
            return False
        return _are_all_in(past, reach) or bool(is_flat and _are_missing_evenly(past, reach / 2))


def _shares(amounts: Floats) -> Floats:
    return divided(amounts, amounts.sum(axis=-1, keepdims=True))


def _are_all_in(past: Cohorts, age: float) -> bool:
    is_old = past.youngest >= age
    by_class = is_old @ past.labelled_by("count", "period", "actual")
    out = is_old @ past.made_by("labellable", "period") - by_class.sum()
    rarest = np.sort(by_class)[-max(2, int(np.sum(by_class >= _LEAST_OF_A_CLASS)))]
    return bool(rarest >= _LEAST_REPORTS and out <= (1 - MATURE) * rarest)


def _are_missing_evenly(past: Cohorts, age: float) -> bool:
    """A fair sample leaves out each decision alike. A slow class leaves out those that meet it."""
    is_old = past.youngest >= age
    made = is_old @ past.made_by("labellable", "period", "decision")
    seen = is_old @ past.labelled_by("count", "period", "decision")
    share = min(seen.sum() / max(made.sum(), 1), 1)
    spread = np.sqrt(made * share * (1 - share))
    is_telling = np.sum(made * share >= _LEAST_REPORTS) > 1
    return bool(is_telling and (np.abs(seen - made * share) <= _BEYOND_CHANCE * spread).all())
