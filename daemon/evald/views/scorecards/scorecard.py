"""What one bucket of one version holds."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from evald.config.monitor import Monitor
from evald.views.agreement import Agreement
from evald.views.facts import UNNAMED, Paired, Sight
from evald.views.names import NameTable
from evald.views.tally import Tally
from metrics_core import Evaluation, Pairs


class Scorecard:
    """The tally's group is the other version that served the same id, if there was one."""

    def __init__(self, evaluation: Evaluation, tally: Tally, agreement: Agreement) -> None:
        self.evaluation = evaluation
        self.tally = tally
        self.agreement = agreement

    @classmethod
    def empty(cls, monitor: Monitor, versions: NameTable) -> Self:
        evaluation = Evaluation(
            len(monitor.classes),
            len(monitor.all_decisions),
            monitor.positive_index,
            probabilities=monitor.score_type == "probability",
        )
        tally = Tally(
            lambda rows: rows.served_by,
            lambda codes: np.where(versions.current(codes) == codes, codes, UNNAMED),
        )
        return cls(evaluation, tally, Agreement(monitor))

    @property
    def count(self) -> int:
        return self.tally.count

    def add(self, rows: Paired) -> None:
        self.evaluation.add(_judged(rows))
        self.tally.add(rows)
        self.agreement.add(rows)

    def take_back(self, rows: Paired) -> None:
        self.evaluation.take_back(_judged(rows))
        self.tally.take_back(rows)
        self.agreement.add(rows, sign=-1)

    def merge(self, *others: Self) -> Self:
        return type(self)(
            self.evaluation.merge(*(other.evaluation for other in others)),
            self.tally.merge(*(other.tally for other in others)),
            self.agreement.merge(*(other.agreement for other in others)),
        )

    def compact(self) -> None:
        self.evaluation.compact()

    def to_columns(self) -> Mapping[str, Any]:
        return {
            "evaluation": self.evaluation.to_columns(),
            "tally": self.tally.to_columns(),
            "agreement": self.agreement.to_columns(),
        }

    def restore(self, columns: Mapping[str, Any]) -> None:
        self.evaluation.restore(columns["evaluation"])
        self.tally.restore(columns["tally"])
        self.agreement.restore(columns["agreement"])


def _judged(rows: Paired) -> Pairs:
    seen = rows.where(rows.sight != Sight.CENSORED)
    return Pairs(seen.actual, seen.decision, seen.scores, seen.weight, seen.amount)
