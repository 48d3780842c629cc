"""What can be read from the server. All but the probes run in threads, off the event loop."""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from prometheus_client import ProcessCollector, generate_latest
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from evald.config.root import Config
from evald.export import json_report, page, prometheus
from evald.service.pulse import Pulse
from evald.snapshot import Snapshot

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
        self._rendered: tuple[Snapshot | None, bytes] = (None, b"")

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
                self._rendered = (snapshot, prometheus.render(snapshot))
            text = self._rendered[1]
        return respond(text + generate_latest(self._process), prometheus.CONTENT_TYPE)

    def _report(self, _: Request) -> Response:
        report = json_report.report(self._latest())
        return respond(json.dumps(report), "application/json")

    def _page(self, request: Request) -> Response:
        content = page.content(self._one_monitor(request), self._config)
        return respond(page.document(content, live=True), "text/html")

    def _page_content(self, request: Request) -> Response:
        content = page.content(self._one_monitor(request), self._config)
        return respond(json.dumps(content), "application/json")

    def _one_monitor(self, request: Request) -> Snapshot:
        """The page shows one at a time, so a refresh costs the same however many there are."""
        snapshot = self._latest()
        wanted = [m for m in snapshot.monitors if m.name == request.query_params.get("monitor")]
        return replace(snapshot, monitors=wanted or snapshot.monitors[:1])


def _probe(problems: Sequence[str], all_is_well: str) -> Response:
    text = "".join(f"{line}\n" for line in problems or [all_is_well])
    return PlainTextResponse(text.encode(errors="replace"), 503 if problems else 200, _HEADERS)


def respond(body: str | bytes, media_type: str) -> Response:
    return Response(body, headers=_HEADERS, media_type=media_type)
