"""What can be read from the server. All but the probes run in threads, off the event loop."""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from prometheus_client import ProcessCollector, generate_latest
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from evald.clock import wall_clock
from evald.config.root import Config
from evald.export import json_report, page, prometheus
from evald.service.pulse import Pulse
from evald.service.web.past_counts import PastCounts
from evald.snapshot import Snapshot
from evald.times import SECOND

_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    # The page carries the rest of its policy itself, so that a saved copy keeps it.
    "Content-Security-Policy": "frame-ancestors 'none'",
}


class Readings:
    def __init__(self, config: Config, latest: Callable[[], Snapshot], pulse: Pulse) -> None:
        self._config = config
        self._latest = latest
        self._pulse = pulse
        self._process = ProcessCollector(registry=None)
        self._rendering = threading.Lock()
        self._renderer = prometheus.Renderer()
        self._rendered: tuple[Snapshot | None, bytes] = (None, b"")
        self._past = PastCounts()
        self._past.note(latest(), wall_clock() / SECOND)

    def routes(self) -> list[Route]:
        return [
            Route("/metrics", self._metrics),
            Route("/healthz", self._health),
            Route("/readyz", self._readiness),
            Route("/", self._page),
            Route("/page.json", self._page_content),
            Route("/report.json", self._report),
        ]

    async def _health(self, _: Request) -> Response:
        stuck = self._pulse.problem
        return _probe([stuck] if stuck else [], "ok")

    async def _readiness(self, _: Request) -> Response:
        stuck = self._pulse.problem
        return _probe([stuck] if stuck else self._latest().problems, "ready")

    def _metrics(self, _: Request) -> Response:
        with self._rendering:
            snapshot = self._latest()
            if self._rendered[0] is not snapshot:
                self._rendered = (snapshot, self._renderer.render(snapshot))
            text = self._rendered[1]
        self._past.note(snapshot, wall_clock() / SECOND)
        return respond(text + generate_latest(self._process), prometheus.CONTENT_TYPE)

    def _report(self, _: Request) -> Response:
        report = json_report.report(self._latest())
        return respond(json.dumps(report), "application/json")

    def _page(self, request: Request) -> Response:
        return respond(page.document(self._content(request), live=True), "text/html")

    def _page_content(self, request: Request) -> Response:
        return respond(json.dumps(self._content(request)), "application/json")

    def _content(self, request: Request) -> dict[str, Any]:
        """One monitor in full, so that its refresh costs the same however many there are.

        If none is named, or an unknown one, a summary of each.
        """
        snapshot, now = self._latest(), wall_clock() / SECOND
        self._past.note(snapshot, now)
        # During a reload, the snapshot may be of a newer config.
        known = [m for m in snapshot.monitors if m.name in self._config.monitors]
        shown = [m for m in known if m.name == request.query_params.get("monitor")] or known
        in_full = [monitor.name for monitor in shown] if len(shown) == 1 else []
        earlier = {monitor.name: self._past.of(monitor.name) for monitor in shown}
        return page.content(replace(snapshot, monitors=shown), self._config, in_full, now, earlier)


def _probe(problems: Sequence[str], all_is_well: str) -> Response:
    text = "".join(f"{line}\n" for line in problems or [all_is_well])
    return PlainTextResponse(text.encode(errors="replace"), 503 if problems else 200, _HEADERS)


def respond(body: str | bytes, media_type: str) -> Response:
    return Response(body, headers=_HEADERS, media_type=media_type)
