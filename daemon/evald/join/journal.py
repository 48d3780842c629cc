"""What the join does, noted as it does it. join/labels.py reads that back."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from evald.decode.columns import Rows
from evald.join.changes import Ints


@dataclass
class Notes:
    """Rows, each with the step that made it. That gives its time and id; ~step takes it back."""

    rows: list[bytes] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    blocks: list[tuple[Rows, Ints]] = field(default_factory=list)  # the same, in bulk

    def add(self, row: bytes, step: int) -> None:
        self.rows.append(row)
        self.steps.append(step)

    def in_order(self, dtype: np.dtype[np.void]) -> tuple[Rows, Ints]:
        whole = f"V{dtype.itemsize}"  # or NumPy would copy them field by field
        parts = [(rows.view(whole), steps) for rows, steps in self.blocks]
        if self.rows or not parts:
            parts.append((np.frombuffer(b"".join(self.rows), whole), np.array(self.steps, int)))
        rows, steps = parts[0]
        if len(parts) > 1:
            rows, steps = (np.concatenate(columns) for columns in zip(*parts, strict=True))
            order = np.argsort(np.maximum(steps, ~steps), kind="stable")
            rows, steps = rows.take(order), steps.take(order)
        return rows.view(dtype), steps


@dataclass
class Journal:
    step: int = 0
    predicted: Notes = field(default_factory=Notes)
    paired: Notes = field(default_factory=Notes)
    expired: Notes = field(default_factory=Notes)
    orphans: list[tuple[int, int, int]] = field(default_factory=list)  # step, arrival, sign
    dismissed_steps: list[int] = field(default_factory=list)  # of outcomes
    conflict_steps: list[int] = field(default_factory=list)
    counted: list[tuple[int, str, str]] = field(default_factory=list)  # step, stream, fate
    fates: Counter[tuple[str, str]] = field(default_factory=Counter)

    def predict(self, prediction: bytes) -> None:
        self.predicted.add(prediction, self.step)

    def pair(self, prediction: bytes, outcome: bytes) -> None:
        self.paired.add(prediction + outcome, self.step)

    def take_back(self, prediction: bytes, outcome: bytes) -> None:
        self.paired.add(prediction + outcome, ~self.step)

    def expire(self, prediction: bytes, outcome: bytes) -> None:
        self.expired.add(prediction + outcome, self.step)

    def orphan(self, arrival: int, sign: int) -> None:
        self.orphans.append((self.step, arrival, sign))

    def count(self, stream: str, fate: str) -> None:
        self.fates[stream, fate] += 1
        if fate not in ("paired", "unmatched"):
            self.counted.append((self.step, stream, fate))

    def dismiss(self, stream: str, fate: str) -> None:
        """This step's event changes nothing."""
        self.count(stream, fate)
        if stream == "outcomes":
            self.dismissed_steps.append(self.step)
