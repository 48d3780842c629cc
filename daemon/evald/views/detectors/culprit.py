"""The slice that carries a spike: the one whose share of the costly pairs has grown the most."""

import numpy as np

from evald.views.detectors.counters import LAYERS
from evald.views.facts import Floats, Ints

_LEAST_GROWTH = 0.25  # of its share
_LEAST_Z = 3.5
_NEGLIGIBLE = 0.01


class Culprit:
    """For one dimension. Pairs are counted by the key `code * LAYERS + top layer`."""

    def __init__(self, recent: dict[int, float], usual: dict[int, float]) -> None:
        self.recent = recent
        self.usual = usual

    def add(self, codes: Ints, layers: Ints, signs: Ints) -> None:
        keys, which = np.unique(codes * LAYERS + layers, return_inverse=True)
        for key, count in zip(keys.tolist(), np.bincount(which, signs).tolist(), strict=True):
            self.recent[key] = self.recent.get(key, 0) + count

    def learn(self, keep: float) -> None:
        self.usual = {key: n * keep for key, n in self.usual.items() if n > _NEGLIGIBLE}
        for key, count in self.recent.items():
            self.usual[key] = self.usual.get(key, 0) + count
        self.recent = {}

    def find(self) -> tuple[int, float] | None:
        """Its code and its present share, judged on the pairs that cost more than some amount."""
        codes = sorted({key // LAYERS for key in [*self.recent, *self.usual]})
        if not codes:
            return None
        recent, usual = _reaching(self.recent, codes), _reaching(self.usual, codes)
        pairs, history = np.maximum(recent.sum(axis=0), 1), usual.sum(axis=0)
        share = usual / np.maximum(history, 1)
        excess = recent - share * pairs
        variance = (pairs * share * (1 - share) + 1) * (
            1 + pairs / np.maximum(history, _NEGLIGIBLE)
        )
        z = np.where(excess >= _LEAST_GROWTH * pairs, excess / np.sqrt(variance), 0)
        row, layer = np.unravel_index(z.argmax(), z.shape)
        if z[row, layer] < _LEAST_Z:
            return None
        return codes[row], float(recent[row, layer] / pairs[layer])


def _reaching(counts: dict[int, float], codes: list[int]) -> Floats:
    """For each slice and layer, the pairs whose cost reaches that layer."""
    table = np.zeros((len(codes), LAYERS))
    keys = np.array(list(counts), np.int64)
    table[np.searchsorted(codes, keys // LAYERS), keys % LAYERS] = list(counts.values())
    return np.maximum(table, 0)[:, ::-1].cumsum(axis=1)[:, ::-1]
