"""What the join does, noted as it does it. join/labels.py reads that back."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Journal:
    """Changes as they are made. Each names the step that made it, which gives its time and id."""

    step: int = 0
    predicted: list[bytes] = field(default_factory=list)
    paired: list[bytes] = field(default_factory=list)
    paired_steps: list[int] = field(default_factory=list)  # ~step for a take-back
    expired: list[bytes] = field(default_factory=list)
    expired_steps: list[int] = field(default_factory=list)
    orphans: list[tuple[int, int, int]] = field(default_factory=list)  # step, arrival, sign
    dismissed_steps: list[int] = field(default_factory=list)  # of outcomes
    conflict_steps: list[int] = field(default_factory=list)
    fates: Counter[tuple[str, str]] = field(default_factory=Counter)

    def pair(self, prediction: bytes, outcome: bytes) -> None:
        self.paired.append(prediction + outcome)
        self.paired_steps.append(self.step)

    def take_back(self, prediction: bytes, outcome: bytes) -> None:
        self.paired.append(prediction + outcome)
        self.paired_steps.append(~self.step)

    def expire(self, prediction: bytes, outcome: bytes) -> None:
        self.expired.append(prediction + outcome)
        self.expired_steps.append(self.step)

    def orphan(self, arrival: int, sign: int) -> None:
        self.orphans.append((self.step, arrival, sign))

    def count(self, stream: str, fate: str) -> None:
        self.fates[stream, fate] += 1

    def dismiss(self, stream: str, fate: str) -> None:
        """This step's event changes nothing."""
        self.count(stream, fate)
        if stream == "outcomes":
            self.dismissed_steps.append(self.step)
