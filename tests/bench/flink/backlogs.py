"""The backlogs on which evald meets Flink."""

import json
import time
from dataclasses import dataclass, field

import numpy as np
from confluent_kafka import Producer

from tests.bench import traffic

PARTITIONS = 3
SHADOW = "next"
_FEATURES = json.dumps(
    {
        "request": {"features": {f"f{n}": n / 7 for n in range(30)}, "tags": ["web", "eu", "3ds"]},
        "device": {"os": "android", "screen": {"width": 1080, "height": 2400}, "trusted": True},
    }
)[1:-1]


@dataclass(frozen=True)
class Backlog:
    pairs: int
    monitor: dict = field(default_factory=dict)
    are_labels_late: bool = False  # they follow the last prediction, in a random order
    is_wide: bool = False
    versions: int = 1
    has_shadow: bool = False
    producer: dict = field(default_factory=dict)
    step_ms: int = 2  # from one prediction to the next
    label_lag: int = 50_000  # predictions
    slice_values: int = 100
    slice_skew: float = 1.5  # the exponent of Zipf's law, or 0 for even use
    ended_ms_ago: int = 0
    seed: int = 0

    def fill(self, broker, topics):
        """Returns the true cost."""
        chance = np.random.default_rng(self.seed)
        fraud, scores, amounts = traffic.draw(self.pairs, chance)
        ids = _uuids(self.pairs, chance)
        lag, labelled = self.label_lag, np.arange(self.pairs)
        if self.are_labels_late:
            lag, labelled = self.pairs, chance.permutation(self.pairs)
        start = int(time.time() * 1000) - self.ended_ms_ago - self.step_ms * (self.pairs + lag)
        predictions = self._predictions(ids, scores.tolist(), amounts.tolist(), chance)
        outcomes = (
            (n + lag, f'"id": "{ids[row]}", "label": "{"fraud" if fraud[row] else "legit"}"')
            for n, row in enumerate(labelled.tolist())
        )
        options = {"bootstrap.servers": broker.bootstrap, "linger.ms": 20}
        producer = Producer(options | self.producer)
        for topic, events in zip(topics, (predictions, outcomes), strict=True):
            for turn, fields in events:
                at = start + self.step_ms * turn
                message = f'{{{fields}, "time": {at}}}'
                producer.produce(topic, message, partition=turn % PARTITIONS, timestamp=at)
                if turn % 25_000 == 0:
                    producer.flush()
            producer.flush()
        flagged = scores >= 0.5
        return 5 * (~fraud & flagged).sum() + (15 + amounts[fraud & ~flagged]).sum()

    def _predictions(self, ids, scores, amounts, chance):
        versions = (chance.integers(self.versions, size=self.pairs) + 1).tolist()
        if self.slice_skew:
            values = chance.zipf(self.slice_skew, self.pairs).clip(max=self.slice_values).tolist()
        else:
            values = chance.integers(self.slice_values, size=self.pairs).tolist()
        for n, (id, score, amount) in enumerate(zip(ids, scores, amounts, strict=True)):
            fields = f'"id": "{id}", "score": {score}, "amount": {amount}'
            for dimension in self.monitor.get("slices", []):
                fields += f', "{dimension}": "{dimension} {values[n - len(dimension)]}"'
            if self.is_wide:
                fields = f"{_FEATURES}, {fields}"
            yield n, f'{fields}, "version": "v{versions[n]}"'
            if self.has_shadow:
                yield n, f'{fields}, "version": "{SHADOW}", "shadow": true'


BACKLOGS = {
    "realistic": Backlog(
        1_500_000,
        {"slices": ["country", "merchant"]},
        are_labels_late=True,
        is_wide=True,
        versions=3,
    ),
    "plain": Backlog(4_000_000),
    "late": Backlog(4_000_000, are_labels_late=True),
    "expiring": Backlog(4_000_000, {"wait": "2000s"}),  # a million ids
    "small": Backlog(100_000),
    "wide": Backlog(1_000_000, is_wide=True),
    "sliced": Backlog(2_000_000, {"slices": ["country", "merchant"]}, versions=3),
    "shadowed": Backlog(1_000_000, has_shadow=True),
    "unbatched": Backlog(1_000_000, producer={"batch.num.messages": 1}),
    # Nothing was tuned on these two.
    "compressed": Backlog(
        1_500_000,
        {"slices": ["merchant"]},
        is_wide=True,
        versions=2,
        slice_values=5000,
        slice_skew=1.1,
        producer={"compression.type": "zstd"},
    ),
    "slow": Backlog(1_500_000, {"slices": ["country"]}, step_ms=40, label_lag=200_000),
}


def _uuids(count, chance):
    digits = chance.bytes(16 * count).hex()
    whole = (digits[first : first + 32] for first in range(0, len(digits), 32))
    return [f"{d[:8]}-{d[8:12]}-{d[12:16]}-{d[16:20]}-{d[20:]}" for d in whole]
