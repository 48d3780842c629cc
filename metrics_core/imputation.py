"""The confusion matrix of some predictions, before all their labels are in.

From the past, it learns how far the truth lies from the score, for each decision and bin of score:
first over all versions, then for each. That gives every prediction its prior share of each class.
A cell is then what its labels show, plus the part of its prior that has not had time to come
(Bornhuetter and Ferguson's method). That part is scaled by how the labels so far compare with the
prior, as far as they are many and complete (Bühlmann's credibility, and Benktander's).

Unlabelled predictions are not counted and shared out. Where good labels are quick, a pause in their
feed would then read as a flood of the slow class.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from metrics_core.batches import WA, W
from metrics_core.cohorts import Cohorts, divided
from metrics_core.confusion import Confusion
from metrics_core.cost import CostMatrix, cell_costs
from metrics_core.intervals import Interval, gamma_reach
from metrics_core.maturity import DelayCurves
from metrics_core.summary import Floats

# A prior worth k labels lets a rate differ by 1/√k of itself.
_WINDOW_PRIOR, _VERSION_PRIOR = 40, 4
# A bin with this many labelled predictions is trusted by half.
_BIN_PRIOR, _VERSION_BIN_PRIOR = 5, 200
_MOST_UNKNOWN = 0.001  # the share of predictions whose decision may never have had a label
_TRACE = 1e-9  # of the prior, for a decision whose labels are over and none came


@dataclass(frozen=True)
class Estimate:
    """Indexed [class, decision], but for `by_bin`."""

    weights: Floats
    amounts: Floats
    doubt: Floats  # the standard error of a weight, were there no noise from event to event
    noise: Floats  # the variance from that noise
    by_bin: Floats  # weights, indexed [class, bin]

    def __add__(self, other: Self) -> Self:
        return type(self)(*(part + vars(other)[name] for name, part in vars(self).items()))

    @property
    def confusion(self) -> Confusion:
        sums = np.zeros((*self.weights.shape, 5))
        sums[..., W], sums[..., WA] = self.weights, self.amounts
        return Confusion.from_sums(np.ceil(self.weights), sums)

    def cost(self, costs: CostMatrix, loss_sizes: Floats) -> Interval:
        """Of an event. `loss_sizes` is as for `cost_interval`."""
        parts = cell_costs(self.confusion, costs) / self.weights.sum()
        variance = np.abs(parts) * loss_sizes / self.weights.sum()
        variance += (parts * divided(self.doubt, self.weights)) ** 2
        down, up = gamma_reach(np.abs(parts).sum(), variance.sum())
        if parts.min() < 0:
            down = up
        return Interval(float(parts.sum()), float(parts.sum() - down), float(parts.sum() + up))

    def precision_stderr(self, index: int) -> float | None:
        return self._share_stderr(np.s_[:, index], index)

    def recall_stderr(self, index: int) -> float | None:
        return self._share_stderr(np.s_[index, :], index)

    def _share_stderr(self, line: tuple[int | slice, int | slice], index: int) -> float | None:
        weights, variances = self.weights[line], (self.noise + self.doubt**2)[line]
        if (total := weights.sum()) <= 0:
            return None
        slopes = ((np.arange(len(weights)) == index) - weights[index] / total) / total
        return float(np.sqrt(slopes**2 @ variances))


class Imputer:
    """`chances` in `past.made` is what the scores give each class, or all ones if nothing."""

    def __init__(self, past: Cohorts, delays: DelayCurves) -> None:
        self._past = past = delays.in_whole_bands(past)
        self._delays = delays
        counts, weights, amounts = (
            past.labelled_by(column, "decision", "actual") for column in ("count", "w", "wa")
        )
        of_decision = divided(weights.sum(axis=1), counts.sum(axis=1), 1)[:, None]
        self._label_weight = divided(weights, counts, of_decision)
        self._is_known = counts.any(axis=1)
        if delays.default is not None:
            self._is_known = past.made_by("labellable", "decision") > 0
        self._come = delays.come(past.where("served", True))
        self._rates = self._refined(np.ones(past.shape), past, is_pooled=True)
        self._of_version: dict[int, tuple[Floats, Floats]] = {}

        come = self._of_rows(past, self._come)
        due = _basis(past) * self._rates[past.made["decision"], past.made["bin"]] * come
        # Where an outcome brings the amount, the predictions' own say nothing.
        self._has_amounts = bool(past.made["wa"].any())
        due_amounts = past.table(past.made, due * self._amount_each(past), "decision")
        self._amount_factor = divided(amounts, due_amounts * (counts > 0), float(self._has_amounts))
        whole = past.made_by("w", "period", "decision")[..., None] * self._come[:, :-1]
        self._coverage = divided(weights, whole.sum(axis=0)).sum(axis=1)

    def estimate(self, cohorts: Cohorts, version: int, come: Floats) -> Estimate | None:
        """For the cohorts of one version, with `DelayCurves.come` for their periods."""
        made, totals = cohorts.made, cohorts.made_by("w", "decision")
        if totals.sum() <= 0 or totals @ ~self._is_known > _MOST_UNKNOWN * totals.sum():
            return None
        rates, own_labels = self._version(version)
        prior = _basis(cohorts) * rates[made["decision"], made["bin"]]
        in_all = prior.sum(axis=1)
        if self._delays.default is None:
            prior *= divided(made["w"] * self._coverage[made["decision"]], in_all)[:, None]
        else:
            prior *= divided(made["w"], in_all).clip(max=1)[:, None]

        come, seen = self._of_rows(cohorts, come), cohorts.labelled_by("w", *_CELL)
        due, whole = (cohorts.table(made, part, "decision") for part in (prior * come, prior))
        factor, trust = self._experience(seen.sum(axis=1), due, whole, _WINDOW_PRIOR)
        out = prior * ((1 - come) * factor[made["decision"]] + _TRACE)
        out_by_bin = cohorts.table(made, out, "decision", "bin")
        amounts = cohorts.table(made, out * self._amount_each(cohorts), "decision")
        amounts = amounts * self._amount_factor + cohorts.labelled_by("wa", "decision", "actual")
        by_bin = seen + out_by_bin
        # Amounts are learned from the same few labels as rates, so those count twice.
        unsure = (1 - trust) * (1 / _WINDOW_PRIOR + 2 / (_VERSION_PRIOR + own_labels))
        doubt = out_by_bin.sum(axis=1) * np.sqrt(unsure + trust * divided(self._label_weight, due))

        if (default := self._delays.default) is not None:
            for table, total in [
                (by_bin, cohorts.made_by("w", "decision", "bin")),
                (amounts, cohorts.made_by("wa", "decision")),
            ]:
                table[..., default] = 0
                table[..., default] = total - table.sum(axis=-1)
            # A holdout's weight can overshoot its own bin, which the other bins make up for.
            weights, amounts, by_bin = by_bin.sum(axis=1).clip(0), amounts.clip(0), by_bin.clip(0)
            doubt[:, default] = 0
            doubt[:, default] = np.sqrt((doubt**2).sum(axis=1))
        else:
            weights = by_bin.sum(axis=1)
        # The labels of each decision stand for all its predictions.
        scale = divided(totals, weights.sum(axis=1))[:, None]
        noise = (weights + self._label_weight) * self._label_weight * scale**2
        by_bin = (by_bin * scale[..., None]).sum(axis=0)
        weights, amounts, doubt = (part * scale for part in (weights, amounts, doubt))
        return Estimate(weights.T, amounts.T, doubt.T, noise.T, by_bin.T)

    def _version(self, version: int) -> tuple[Floats, Floats]:
        """Its rates, and the labels that it has in each cell."""
        if version not in self._of_version:
            own = self._past.where("version", version)
            rates = self._refined(self._rates, own, is_pooled=False)
            self._of_version[version] = rates, own.labelled_by("count", "decision", "actual")
        return self._of_version[version]

    def _refined(self, prior: Floats, past: Cohorts, is_pooled: bool) -> Floats:
        """The weight of labels for each unit of `chances`, indexed [decision, bin, class]."""
        made, come, basis = past.made, self._of_rows(past, self._come), _basis(past)
        seen = past.labelled_by("w", *_CELL)
        exposed, whole, events = (
            past.table(made, part, "decision", "bin")
            for part in (basis * come, basis, made["labellable"][:, None] * come)
        )
        due = (prior * exposed).sum(axis=1)
        if is_pooled:  # a cell that has never been seen is not impossible
            level = divided(seen.sum(axis=1) + self._label_weight / past.shape[2], due)
        else:
            level, _ = self._experience(
                seen.sum(axis=1), due, (prior * whole).sum(axis=1), _VERSION_PRIOR
            )
        trust = events / (events + (_BIN_PRIOR if is_pooled else _VERSION_BIN_PRIOR))
        trust *= 1 if is_pooled else divided(exposed, whole)
        rates = trust * divided(seen, exposed) + (1 - trust) * level[:, None] * prior
        # The bins give the shape alone, so labels that have lost their bin still count.
        return rates * divided(level * due, (rates * exposed).sum(axis=1), 1)[:, None]

    def _experience(
        self, seen: Floats, due: Floats, whole: Floats, prior: float
    ) -> tuple[Floats, Floats]:
        """By what factor each cell is off its prior, and how far its labels were trusted for that.

        Early on, a small error in the delays is a large one in what is due, however many are seen.
        """
        share = divided(due, whole)
        trust = divided(due, due + prior * self._label_weight) * share * (2 - share)
        return 1 + trust * (divided(seen, due, 1) - 1), trust

    def _amount_each(self, cohorts: Cohorts) -> Floats:
        made = cohorts.made
        return divided(made["wa"], made["w"])[:, None] if self._has_amounts else np.ones((1, 1))

    @staticmethod
    def _of_rows(cohorts: Cohorts, come: Floats) -> Floats:
        """A label's delay may depend on what was done, which a shadow's decision does not tell."""
        made = cohorts.made
        return come[made["period"], np.where(made["served"], made["decision"], -1)]


_CELL = ("decision", "bin", "actual")


def _basis(cohorts: Cohorts) -> Floats:
    return np.asarray(cohorts.made["w"][:, None] * cohorts.made["chances"])
