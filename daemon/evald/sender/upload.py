"""Sending files to one monitor, and summing up what became of their events."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from evald.config.monitor import Monitor, Stream
from evald.config.source import Source
from evald.errors import EvaldError
from evald.export.terminal import counted
from evald.files.hints import table_hints
from evald.files.reader import read_file
from evald.sender.batches import request_bodies
from evald.sender.client import DaemonClient
from evald.snapshot import Rejection

_ADVICE = {
    "stale": "A stale outcome is older than the label that stands, and changed nothing. If that "
    "label is wrong, send these again with --overrule.",
    "waiting": "A waiting outcome has no prediction yet, or one whose `wait` has ended.",
}


class Upload:
    """Of one stream."""

    def __init__(self, name: str, monitor: Monitor, stream: Stream, undo: str | None) -> None:
        self._name = name
        self._stream = stream
        self._undo = {"undo": undo} if undo else {}
        self._hints = table_hints(_http_source(name, monitor, stream), stream, monitor.slices)
        self._totals = Counter[str]()
        self._fates = {"fates": Counter[str](), "label_fates": Counter[str]()}
        self.rejections: list[Rejection] = []  # an answer lists only its first thousand

    @property
    def rejected(self) -> int:
        return self._totals["rejected"]

    def send(self, client: DaemonClient, path: Path, advance: Callable[[float], None]) -> None:
        for chunk in read_file(path, self._hints, advance):
            origin = chunk.records.origin
            self._totals["rejected"] += len(chunk.broken)
            for line, cause in chunk.broken:
                self.rejections.append(Rejection(self._stream, "malformed", cause, origin, line))
            for body in request_bodies(chunk.records):
                parameters = self._undo | ({"table": "true"} if body.is_table else {})
                receipt = client.post(f"/v1/{self._name}/{self._stream}", body.content, parameters)
                self._add(receipt)
                for each in receipt["rejections"]:
                    line = body.positions[min(each["position"], len(body.positions)) - 1]
                    why = each["reason"], each["cause"]
                    self.rejections.append(Rejection(self._stream, *why, origin, line))

    def summary(self) -> Iterator[str]:
        accepted = counted(self._totals["accepted"], self._stream.removesuffix("s"))
        others = f"{self._totals['skipped']:,} skipped, {self.rejected:,} rejected"
        yield f"{self._name}: {accepted} accepted, {others}"
        for title, fates in zip(("", "their labels: "), self._fates.values(), strict=True):
            if fates:
                yield f"  {title}" + ", ".join(f"{n:,} {fate}" for fate, n in fates.most_common())
        if not self._undo:
            yield from (advice for fate, advice in _ADVICE.items() if self._fates["fates"][fate])

    def _add(self, receipt: dict[str, Any]) -> None:
        self._totals.update({key: receipt[key] for key in ("accepted", "skipped", "rejected")})
        for key, fates in self._fates.items():
            fates.update(receipt.get(key, {}))


def _http_source(name: str, monitor: Monitor, stream: Stream) -> Source:
    """The first says how the file is laid out. The daemon offers its records to all of them."""
    for own, source in monitor.sources:
        if own == stream and source.http:
            return source
    raise EvaldError(f"{name} takes no {stream} over HTTP: it needs a source with `http: true`")
