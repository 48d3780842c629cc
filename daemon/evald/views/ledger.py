"""The fate of every event. What was read is always what was rejected, met a fate, or waits."""

from collections import Counter, deque
from collections.abc import Iterator

import numpy as np

from evald.decode.columns import NO_LABEL, Events, Rows
from evald.decode.reasons import REASONS
from evald.join.changes import Changes
from evald.join.rows import Served
from evald.snapshot import Rejection, Sample
from evald.state.shelf import Shelf
from evald.times import NO_TIME, SECOND
from evald.views import catalog
from evald.views.names import POOL
from evald.views.view import Setting

_STREAMS = ("predictions", "outcomes")
_FATES = {
    "predictions": [
        "duplicate",
        "conflict",
        "in_sample",
        "too_many_versions",
        "paired",
        "unmatched",
    ],
    "outcomes": [
        "duplicate",
        "stale",
        "conflict",
        "ignored",
        "paired",
        "correction",
        "superseded",
        "unmatched",
    ],
}
_REJECTIONS_SHOWN = 20


class Ledger:
    def __init__(self, setting: Setting, shelf: Shelf) -> None:
        self._setting = setting
        self._shelf = shelf
        # Keyed by what is counted, and then its labels.
        self._counts = Counter({tuple(key): count for *key, count in shelf.get("counts", [])})
        self._waiting = Counter[int](shelf.get("waiting_by_version", {}))
        self._is_shadow: dict[int, bool] = shelf.get("is_shadow", {})
        self._latest_version: int | None = shelf.get("latest_version")
        self._last_arrival: dict[str, int] = shelf.get("last_arrival", {})
        # These may quote payloads, so they are never stored.
        self.rejections = deque[Rejection](maxlen=_REJECTIONS_SHOWN)

    def read(self, events: Events, earliest: int) -> None:
        predicted = events.predictions["arrival"]
        own_labels = predicted[events.predictions["label"] != NO_LABEL]
        labelled = np.concatenate([events.outcomes["arrival"], own_labels])
        for stream, arrivals in zip(_STREAMS, (predicted, labelled), strict=True):
            self._counts["read", stream] += len(arrivals)
            self._counts["skipped", stream] += events.skipped.get(stream, 0)
            if len(arrivals) and (arrival := max(earliest, int(arrivals.max()))) != NO_TIME:
                self._last_arrival[stream] = arrival
        self._counts["mistimed",] += events.mistimed
        for rejection in events.rejections:
            self._counts["read", rejection.stream] += 1
            self._counts["rejected", rejection.stream, rejection.reason] += 1
        self.rejections.extend(events.rejections)

    def lose(self, records: int) -> None:
        self._counts["gaps",] += 1
        self._counts["lost",] += records

    def record(self, changes: Changes) -> None:
        self._counts.update({("fate", *fate): count for fate, count in changes.fates.items()})
        self._counts["waiting", "outcomes"] += int(changes.orphans.sign.sum())
        self._counts["waiting", "outcomes"] -= changes.fates["outcomes", "unmatched"]
        for gone in self._waiting.keys() - self._setting.versions.names.keys():
            self._waiting[POOL] += self._waiting.pop(gone)
        self._record_predicted(changes.predicted)
        self._record_paired(changes)
        self._record_expired(changes.expired.rows)

    def active_versions(self) -> set[int]:
        """Those with a prediction waiting, and the latest, so that silence reads as zeros."""
        codes = [*+self._waiting, *([] if self._latest_version is None else [self._latest_version])]
        return set(self._setting.versions.current(np.array(codes, np.int64)).tolist())

    def snapshot(self, versions: set[int]) -> Iterator[Sample]:
        counts, monitor = self._counts, self._setting.monitor
        optional = ["defaulted"] * bool(monitor.default_label) + ["censored"] * bool(
            monitor.unobserved
        )
        for stream in _STREAMS:
            yield catalog.READ.sample(counts["read", stream], stream)
            yield catalog.SKIPPED.sample(counts["skipped", stream], stream)
            for reason in REASONS:
                yield catalog.REJECTED.sample(counts["rejected", stream, reason], stream, reason)
            for fate in _FATES[stream] + optional * (stream == "predictions"):
                yield catalog.EVENTS.sample(counts["fate", stream, fate], stream, fate)
            if stream in self._last_arrival:
                yield catalog.LAST_EVENT.sample(self._last_arrival[stream] / SECOND, stream)
        yield catalog.WAITING.sample(self._waiting.total(), "predictions")
        yield catalog.WAITING.sample(counts["waiting", "outcomes"], "outcomes")
        yield catalog.MISTIMED.sample(counts["mistimed",])
        yield catalog.GAPS.sample(counts["gaps",])
        yield catalog.LOST.sample(counts["lost",])
        if monitor.uses_amounts:
            yield catalog.PAIRS_WITHOUT_AMOUNT.sample(counts["without_amount",])
        for version in sorted(versions):
            is_shadow = self._is_shadow.get(version, False)
            yield catalog.VERSION_SHADOW.sample(is_shadow, self._setting.versions.name(version))

    def save(self) -> None:
        known = self._setting.versions.names
        self._shelf.put("counts", [[*key, count] for key, count in self._counts.items()])
        self._shelf.put("waiting_by_version", dict(self._waiting))
        self._shelf.put("is_shadow", {v: flag for v, flag in self._is_shadow.items() if v in known})
        self._shelf.put("latest_version", self._latest_version)
        self._shelf.put("last_arrival", self._last_arrival)

    def _record_predicted(self, rows: Rows) -> None:
        judged = ~rows["in_sample"]
        self._counts["fate", "predictions", "in_sample"] += len(rows) - int(judged.sum())
        versions = self._versions(rows)[judged]
        self._wait(versions, np.ones(len(versions)))
        if len(versions):
            self._latest_version = int(versions[-1])
            codes, last = np.unique(versions[::-1], return_index=True)
            shadows = rows["shadow"][judged][::-1][last]
            self._is_shadow.update(zip(codes.tolist(), shadows.tolist(), strict=True))

    def _record_paired(self, changes: Changes) -> None:
        rows = changes.paired.rows["prediction"]
        sign = np.where(rows["in_sample"], 0, changes.paired.sign)  # a correction nets nothing
        self._counts["fate", "predictions", "paired"] += int(sign.sum())
        self._wait(self._versions(rows), -sign)
        if self._setting.monitor.uses_amounts:
            outcome = changes.paired.rows["outcome"]
            lacks = ~(rows["has_amount"] | outcome["has_amount"]) & (outcome["label"] != NO_LABEL)
            needs = self._setting.costs.per_amount[outcome["label"][lacks], rows["decision"][lacks]]
            self._counts["without_amount",] += int(np.sum((needs != 0) & (sign[lacks] > 0)))

    def _record_expired(self, pairs: Rows) -> None:
        rows = pairs["prediction"]
        alone = pairs["outcome"]["waiting"] & ~rows["in_sample"]
        censored = int(np.sum(rows["served"]["rank"][alone] == Served.UNOBSERVED))
        rest = "unmatched" if self._setting.monitor.default_label is None else "defaulted"
        self._counts["fate", "predictions", "censored"] += censored
        self._counts["fate", "predictions", rest] += int(alone.sum()) - censored
        self._wait(self._versions(rows), -alone.astype(int))

    def _versions(self, rows: Rows) -> np.typing.NDArray[np.int64]:
        return self._setting.versions.codes(rows["version"], rows["arrival"])

    def _wait(self, versions: np.typing.NDArray[np.integer], change: np.typing.ArrayLike) -> None:
        codes, which = np.unique(versions, return_inverse=True)
        for code, net in zip(codes.tolist(), np.bincount(which, change).tolist(), strict=True):
            self._waiting[code] += int(net)
            if not self._waiting[code]:
                del self._waiting[code]
