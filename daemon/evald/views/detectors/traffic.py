"""Which versions are being served, and with what share of the predictions."""

from dataclasses import dataclass
from typing import Any

from evald import limits
from evald.times import MINUTE
from evald.views.facts import Predicted

# A version has been withdrawn once it is absent for this long and from this many predictions.
_ABSENT_FOR = 10 * MINUTE
_ABSENT_FROM = 2000


@dataclass
class _Version:
    weight: float
    total_before: float  # the weight of all versions when it first appeared
    total_at_last: float
    last_seen: int


class Traffic:
    def __init__(self, state: dict[str, Any]) -> None:
        self.total: float = state.get("total", 0.0)
        self._open: dict[int, float] = state.get("open", {})
        self.versions = {code: _Version(**row) for code, row in state.get("versions", {}).items()}

    def state(self) -> dict[str, Any]:
        versions = {code: vars(version) for code, version in self.versions.items()}
        return {"total": self.total, "open": self._open, "versions": versions}

    def add(self, predictions: Predicted) -> None:
        for code, rows in predictions.grouped(predictions.version):
            self._open[code] = self._open.get(code, 0) + float(rows.weight.sum())

    def close(self, end: int) -> dict[int, float]:
        """Each served version's share: of this bucket, or since it appeared if that is more."""
        before, bucket = self.total, sum(self._open.values())
        self.total += bucket
        for code, weight in self._open.items():
            version = self.versions.setdefault(code, _Version(0, before, 0, end))
            version.weight += weight
            version.total_at_last, version.last_seen = self.total, end
        if len(self.versions) > limits.VERSIONS:
            latest = sorted(self.versions, key=lambda code: (self.versions[code].last_seen, code))
            self.versions = {code: self.versions[code] for code in latest[-limits.VERSIONS :]}

        shares = {
            code: max(
                self._open.get(code, 0) / (bucket or 1),
                version.weight / max(self.total - version.total_before, version.weight),
            )
            for code, version in self.versions.items()
            if end - version.last_seen < _ABSENT_FOR
            or self.total - version.total_at_last < _ABSENT_FROM
        }
        self._open = {}
        return shares
