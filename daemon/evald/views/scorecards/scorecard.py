"""What one bucket of one version holds."""

from collections.abc import Mapping
from typing import Any, Self

from evald.config.monitor import Monitor
from evald.views.facts import Paired, Sight
from evald.views.tally import Tally
from metrics_core import Evaluation, Pairs


class Scorecard:
    """The tally's group is the other version that served the same id, if there was one."""

    def __init__(self, evaluation: Evaluation, tally: Tally) -> None:
        self.evaluation = evaluation
        self.tally = tally

    @classmethod
    def empty(cls, monitor: Monitor) -> Self:
        evaluation = Evaluation(
            len(monitor.classes),
            len(monitor.all_decisions),
            monitor.positive_index,
            probabilities=monitor.score_type == "probability",
        )
        return cls(evaluation, Tally(lambda rows: rows.served_by))

    @property
    def count(self) -> int:
        return self.tally.count

    def add(self, rows: Paired) -> None:
        self.evaluation.add(_judged(rows))
        self.tally.add(rows)

    def take_back(self, rows: Paired) -> None:
        self.evaluation.take_back(_judged(rows))
        self.tally.take_back(rows)

    def merge(self, *others: Self) -> Self:
        return type(self)(
            self.evaluation.merge(*(other.evaluation for other in others)),
            self.tally.merge(*(other.tally for other in others)),
        )

    def compact(self) -> None:
        self.evaluation.compact()

    def to_columns(self) -> Mapping[str, Any]:
        return {"evaluation": self.evaluation.to_columns(), "tally": self.tally.to_columns()}

    def restore(self, columns: Mapping[str, Any]) -> None:
        self.evaluation.restore(columns["evaluation"])
        self.tally.restore(columns["tally"])


def _judged(rows: Paired) -> Pairs:
    seen = rows.where(rows.sight != Sight.CENSORED)
    return Pairs(seen.actual, seen.decision, seen.scores, seen.weight, seen.amount)
