"""What one bucket of one version holds."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from evald.config.monitor import Monitor
from evald.join.changes import Censoring, Paired
from evald.summaries.agreement import ScoreAgreement
from evald.summaries.cells import CellSums
from evald.summaries.names import UNNAMED, NameTable
from metrics_core import Evaluation, Pairs


class Scorecard:
    """The group of its cells is the other version that served the same id, if there was one."""

    def __init__(self, evaluation: Evaluation, cells: CellSums, agreement: ScoreAgreement) -> None:
        self.evaluation = evaluation
        self.cells = cells
        self.agreement = agreement

    @classmethod
    def empty(cls, monitor: Monitor, versions: NameTable) -> Self:
        evaluation = Evaluation(
            len(monitor.classes),
            len(monitor.all_decisions),
            monitor.positive_index,
            probabilities=monitor.score_type == "probability",
        )
        cells = CellSums(
            lambda rows: rows.served_by,
            lambda codes: np.where(versions.current(codes) == codes, codes, UNNAMED),
        )
        return cls(evaluation, cells, ScoreAgreement(monitor))

    @property
    def count(self) -> int:
        return self.cells.count

    def add(self, rows: Paired) -> None:
        self.evaluation.add(_judged(rows))
        self.cells.add(rows)
        self.agreement.add(rows)

    def take_back(self, rows: Paired) -> None:
        self.evaluation.take_back(_judged(rows))
        self.cells.take_back(rows)
        self.agreement.add(rows, sign=-1)

    def merge(self, *others: Self) -> Self:
        return type(self)(
            self.evaluation.merge(*(other.evaluation for other in others)),
            self.cells.merge(*(other.cells for other in others)),
            self.agreement.merge(*(other.agreement for other in others)),
        )

    def compact(self) -> None:
        self.evaluation.compact()

    def to_columns(self) -> Mapping[str, Any]:
        return {
            "evaluation": self.evaluation.to_columns(),
            "cells": self.cells.to_columns(),
            "agreement": self.agreement.to_columns(),
        }

    def restore(self, columns: Mapping[str, Any]) -> None:
        self.evaluation.restore(columns["evaluation"])
        self.cells.restore(columns["cells"])
        self.agreement.restore(columns["agreement"])


def _judged(rows: Paired) -> Pairs:
    seen = rows.where(rows.censoring != Censoring.CENSORED)
    return Pairs(seen.actual, seen.decision, seen.scores, seen.weight, seen.amount)
