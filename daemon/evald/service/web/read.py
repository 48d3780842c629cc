"""Serves every GET request: the metrics, the probes, the page, and queries of the stored state.

Reading changes nothing. server.py puts every route but the probes behind the login, if any.
"""

import asyncio
import json
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from prometheus_client import ProcessCollector, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from evald import limits
from evald.aggregator import Aggregator
from evald.clock import wall_clock
from evald.config.monitor import Monitor
from evald.config.root import Config
from evald.export import json_report, page, period_report, prometheus, spreadsheet
from evald.export.health.notice import Report
from evald.export.json_report import annotation_report, incident_report, nest
from evald.export.page import period, present
from evald.export.pairs import csv_cells, csv_header, error_columns, error_rows
from evald.export.report_json import report_document
from evald.gauges.catalog import CLOCK
from evald.model import codec
from evald.model.snapshot import MonitorSnapshot, Sample, Snapshot
from evald.report.buckets import ExpiredError
from evald.report.calendar import QueryError
from evald.report.multilabel import check_label, monitor_asked_about, open_periods, state_of
from evald.report.periods import Period
from evald.report.query import PERIOD_PARAMETERS, REPORT_PARAMETERS, Query
from evald.service.queries import BusyError, Piece, Queries, StateReader
from evald.service.scheduling import Watchdog
from evald.service.web.access import Readers
from evald.service.web.answers import Answer, Answers
from evald.service.web.links import with_links
from evald.summaries.pair_records import PairList
from evald.times import SECOND

LONG_QUERY_PERIODS = 1000  # Only a few queries for more periods than this may run at once.

_PAST_COUNTS_SECONDS = 3600
_PAST_COUNTS_STEP_SECONDS = 60
_JSON = "application/json"
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    # The page carries its other policies itself, so that a saved copy keeps them.
    "Content-Security-Policy": "frame-ancestors 'none'",
}


class PastCounts:
    """Remembers the counters of the last hour, since some notices are about their increase.

    It is updated only by scrapes and page views. Without those, its counts are older than an hour.

    A *notice* is a warning on the page, such as that records are being rejected.
    """

    def __init__(self) -> None:
        self._records = deque[tuple[float, dict[str, list[Sample]]]]()
        self._lock = threading.Lock()

    def note(self, snapshot: Snapshot, now: float) -> None:
        """Records the counters at most once a minute, and forgets old ones. `now` is in seconds."""
        with self._lock:
            records = self._records
            if snapshot.monitors and (
                not records or now >= records[-1][0] + _PAST_COUNTS_STEP_SECONDS
            ):
                last = records[-1][1] if records else {}
                records.append(
                    (now, {m.name: _counts(m, last.get(m.name)) for m in snapshot.monitors})
                )
            while len(records) > 1 and records[1][0] <= now - _PAST_COUNTS_SECONDS:
                records.popleft()

    def of(self, monitor: str) -> Report:
        """Returns a monitor's counters from about an hour ago, or else the earliest known."""
        with self._lock:
            return nest(self._records[0][1].get(monitor, []) if self._records else [])


def _counts(monitor: MonitorSnapshot, last: list[Sample] | None) -> list[Sample]:
    """Returns a monitor's counters. To save memory, unchanged samples are shared with `last`."""
    # CLOCK is the monitor's watermark, which dates the counters.
    counts = [
        s for s in monitor.samples if s.metric.kind == "counter" or s.metric.name == CLOCK.name
    ]
    if last is None or len(last) != len(counts):
        return counts
    return [old if old == new else new for old, new in zip(last, counts, strict=True)]


class SnapshotRoutes:
    """Serves the latest snapshot. Its routes run in threads, off the event loop."""

    def __init__(self, config: Config, latest: Callable[[], Snapshot], watchdog: Watchdog) -> None:
        self._config = config
        self._latest = latest
        self._watchdog = watchdog
        self._process = ProcessCollector(registry=None)
        self._rendering = threading.Lock()
        self._renderer = prometheus.Renderer()
        self._rendered: tuple[Snapshot | None, bytes] = (None, b"")
        self._past = PastCounts()
        self._past.note(latest(), wall_clock() / SECOND)

    def routes(self) -> list[Route]:
        return [
            Route("/metrics", self._metrics),
            Route("/", self._page),
            Route("/page.json", self._page_content),
            Route("/report.json", self._report),
        ]

    def _metrics(self, _: Request) -> Response:
        """Gives every metric in Prometheus's text format.

        Each snapshot is rendered once, however many scrapers there are.
        """
        with self._rendering:
            snapshot = self._latest()
            if self._rendered[0] is not snapshot:
                linked = with_links(snapshot, self._config.external_url)
                self._rendered = (snapshot, self._renderer.render(linked))
            text = self._rendered[1]
        self._past.note(snapshot, wall_clock() / SECOND)
        return respond(text + generate_latest(self._process), prometheus.CONTENT_TYPE)

    def _report(self, _: Request) -> Response:
        """Gives every metric, and the latest rejections, as JSON."""
        report = json_report.report(self._latest())
        return respond(json.dumps(report), "application/json")

    def _page(self, request: Request) -> Response:
        """Gives evald's web page."""
        return respond(page.document(self._content(request), live=True), "text/html")

    def _page_content(self, request: Request) -> Response:
        """Gives the data behind the page's headline, in a form that may change in any release."""
        return respond(json.dumps(self._content(request)), "application/json")

    def _content(self, request: Request) -> dict[str, Any]:
        """Returns the page's data: the named monitor in full, or else a summary of every monitor.

        Only one is ever given in full, so a refresh costs the same however many there are.
        """
        snapshot, now = self._latest(), wall_clock() / SECOND
        self._past.note(snapshot, now)
        # During a reload, the snapshot may be of a newer config.
        known = [m for m in snapshot.monitors if m.name in self._config.monitors]
        shown = [m for m in known if m.name == request.query_params.get("monitor")] or known
        in_full = [monitor.name for monitor in shown] if len(shown) == 1 else []
        earlier = {monitor.name: self._past.of(monitor.name) for monitor in shown}
        stuck = [problem] if (problem := self._watchdog.problem) else []
        snapshot = replace(snapshot, monitors=shown, problems=[*stuck, *snapshot.problems])
        return present.content(snapshot, self._config.monitors, in_full, now, earlier)


class ProbeRoutes:
    """Serves the probes. Anyone gets their status, but only a reader is told the problems."""

    def __init__(
        self, latest: Callable[[], Snapshot], watchdog: Watchdog, readers: Readers
    ) -> None:
        self._latest = latest
        self._watchdog = watchdog
        self._readers = readers

    def routes(self) -> list[Route]:
        return [Route("/healthz", self._health), Route("/readyz", self._readiness)]

    async def _health(self, request: Request) -> Response:
        """Answers 200, or 503 once the main loop has been stuck for a minute."""
        stuck = self._watchdog.problem
        return self._answer(request, [stuck] if stuck else [], "ok")

    async def _readiness(self, request: Request) -> Response:
        """Answers 200, or 503 with a line for each problem, such as a broker that is down."""
        stuck = self._watchdog.problem
        return self._answer(request, [stuck] if stuck else self._latest().problems, "ready")

    def _answer(self, request: Request, problems: Sequence[str], all_is_well: str) -> Response:
        # A problem can name monitors, topics and brokers.
        if problems and not self._readers.admits(request.headers):
            problems = [f"not {all_is_well}: log in to see the cause"]
        text = "".join(f"{line}\n" for line in problems or [all_is_well])
        return PlainTextResponse(text.encode(errors="replace"), 503 if problems else 200, _HEADERS)


def respond(body: str | bytes, media_type: str) -> Response:
    return Response(body, headers=_HEADERS, media_type=media_type)


class QueryRoutes:
    """Serves what needs a monitor's stored state, by asking the main loop for it."""

    def __init__(self, config: Config, queries: Queries, answers: Answers) -> None:
        self._config = config
        self._queries = queries
        self._answers = answers

    def routes(self) -> list[Route]:
        return [
            self._answers.route("/v1/{monitor}/report", self._report),
            self._answers.route("/v1/{monitor}/history", self._history),
            self._answers.route("/v1/{monitor}/incidents", self._incidents),
            self._answers.route("/v1/{monitor}/errors", self._errors),
            self._answers.route("/page/{monitor}/{part}", self._page_part),
        ]

    async def _errors(self, request: Request, answer: Answer) -> None:
        """Lists the costliest wrong decisions of one window or one incident."""
        name, given = self._monitor(request), request.query_params
        monitor = self._config.monitors[name]
        as_csv = _wants_csv(request, ["window", "incident", "label"])
        with _query_errors():
            label = check_label(given.get("label") or None, monitor)
        if ("window" in given) == ("incident" in given):
            raise HTTPException(400, "give either `window` or `incident`")
        if "window" in given:
            windows = {window.name: window for window in monitor.windows}
            if (window := windows.get(given["window"])) is None:
                known = ", ".join(windows)
                raise HTTPException(400, f"there is no window {given['window']!r}, only {known}")
            errors = await self._ask(
                name, lambda aggregator: aggregator.window_errors(window, label)
            )
        else:
            errors = await self._ask(
                name, lambda aggregator: _incident_errors(aggregator, given["incident"], label)
            )
        rows = error_rows(errors)
        answer.head = respond(b"", spreadsheet.CONTENT_TYPE if as_csv else _JSON)
        if as_csv:
            cells = [csv_header(error_columns(monitor), monitor), *csv_cells(rows)]
            answer.write(spreadsheet.csv_text(cells))
        else:
            answer.write(json.dumps({"monitor": name, "errors": rows}))

    async def _incidents(self, request: Request, answer: Answer) -> None:
        """Lists the incidents that the detectors have found, and the operators' annotations."""
        name = self._monitor(request)

        def read(aggregator: Aggregator) -> dict[str, object]:
            return {
                "incidents": incident_report(aggregator.incidents()),
                "annotations": annotation_report(aggregator.annotations()),
            }

        lists = await self._ask(name, read)
        answer.head = respond(b"", _JSON)
        answer.write(json.dumps({"monitor": name, **lists}))

    async def _report(self, request: Request, answer: Answer) -> None:
        """Reports every metric of one span. It is read in one step, so that its parts add up."""
        name = self._monitor(request)
        _check_parameters(request, REPORT_PARAMETERS)
        with _query_errors():
            query = Query.parse(request.query_params)
            asked = self._queries.ask(name, lambda state: [report_document(*state(), query)])
            [document] = await asyncio.wrap_future(asked)
        answer.head = respond(b"", _JSON)
        answer.write(json.dumps(document))

    async def _page_part(self, request: Request, answer: Answer) -> None:
        """Gives the data behind a view of the page, in a form that may change in any release.

        The answer includes the time that it took, by which the page paces its requests.
        """
        name, part = self._monitor(request), request.path_params["part"]
        if part not in period.PARTS:
            raise HTTPException(404, f"the page has no part {part!r}")
        _check_parameters(request, period.PARAMETERS)

        def question(state: StateReader) -> Iterator[period.Row]:
            started = time.monotonic()
            found = period.PeriodPage(*state()).answer(part, request.query_params)
            yield found | {"seconds": time.monotonic() - started}

        with _query_errors():
            [document] = await asyncio.wrap_future(self._queries.ask(name, question))
        answer.head = respond(b"", _JSON)
        answer.write(json.dumps(document))

    async def _history(self, request: Request, answer: Answer) -> None:
        """Reports the metrics of past periods, such as each day of a month."""
        name = self._monitor(request)
        as_csv = _wants_csv(request, PERIOD_PARAMETERS)
        answer.head = respond(b"", spreadsheet.CONTENT_TYPE if as_csv else _JSON)

        # The main loop runs this, and may take input at each `yield`. So `state()`, which returns
        # the aggregator and the latest snapshot, is called again for each step.
        def question(state: StateReader) -> Iterator[None]:
            monitor = monitor_asked_about(state()[0].monitor, query)
            reader = open_periods(state_of(*state(), query.label), monitor, query)
            if reader.period_count > LONG_QUERY_PERIODS:
                self._answers.admit_long(answer)

            output = (
                _CsvHistory(answer, name, monitor, query)
                if as_csv
                else _JsonHistory(answer, name, query)
            )
            while not reader.is_done:
                output.add(reader.read_next(state_of(*state(), query.label)))
                yield
            yield from output.finish()

        with _query_errors():
            query = Query.parse(request.query_params)
            await asyncio.wrap_future(self._queries.ask(name, question))

    def _monitor(self, request: Request) -> str:
        name: str = request.path_params["monitor"]
        if name not in self._config.monitors:
            raise HTTPException(404, f"there is no monitor {name!r}")
        return name

    async def _ask(self, monitor: str, read: Callable[[Aggregator], Piece]) -> Piece:
        """Asks a question that takes a single step."""
        asked = self._queries.ask(monitor, lambda state: [read(state()[0])])
        [result] = await asyncio.wrap_future(asked)
        return result


class _JsonHistory:
    """Writes periods as they are read, so only a few are ever held as objects."""

    def __init__(self, answer: Answer, name: str, query: Query) -> None:
        self._answer, self._query, self._separator = answer, query, ""
        answer.write(f'{{"monitor": {json.dumps(name)}, "periods": [')

    def add(self, rows: list[Period]) -> None:
        if rows:
            array = json.dumps(period_report.json_rows(rows, self._query))
            self._answer.write(self._separator + array[1:-1])
            self._separator = ", "

    def finish(self) -> Iterator[None]:
        self._answer.write("]}")
        yield from ()


class _CsvHistory:
    """Writes periods as CSV.

    With many classes the columns depend on every row, so the rows wait, compressed, until the end.
    """

    def __init__(self, answer: Answer, name: str, monitor: Monitor, query: Query) -> None:
        self._answer, self._name, self._monitor, self._query = answer, name, monitor, query
        self._occupied_cells: set[period_report.Cell] = set()
        self._held: list[bytes] = []
        self._cells: list[period_report.Cell] | None = None
        if len(monitor.classes) <= limits.CLASSES_IN_FULL:
            self._write_header()

    def add(self, rows: list[Period]) -> None:
        if self._cells is not None:
            self._write(rows)
            return
        self._occupied_cells.update(cell for row in rows for cell in row.confusion)
        plain = [vars(row) | {"confusion": list(row.confusion.items())} for row in rows]
        self._held.append(self._answer.hold(codec.pack(plain)))

    def finish(self) -> Iterator[None]:
        if self._cells is None:
            self._write_header()
        for packed in self._held:
            self._write(_unpack_periods(packed))
            yield

    def _write_header(self) -> None:
        self._cells = period_report.csv_cells(self._monitor, self._occupied_cells)
        self._answer.write(period_report.csv_header(self._cells))

    def _write(self, rows: list[Period]) -> None:
        cells = self._cells or []
        self._answer.write(
            period_report.csv_lines(self._name, self._monitor, rows, cells, self._query)
        )


def _unpack_periods(packed: bytes) -> list[Period]:
    return [
        Period(**row | {"confusion": {tuple(cell): weight for cell, weight in row["confusion"]}})
        for row in codec.unpack(zlib.decompress(packed))
    ]


@contextmanager
def _query_errors() -> Iterator[None]:
    """Turns the errors of a query into answers."""
    try:
        yield
    except ExpiredError as error:
        # Old history expired between two steps. The query itself is valid, so ask for a retry.
        raise BusyError(str(error)) from error
    except QueryError as error:
        raise HTTPException(400, str(error)) from error


def _incident_errors(aggregator: Aggregator, number: str, label: str | None) -> PairList:
    for incident in aggregator.incidents():
        if str(incident.number) == number:
            return aggregator.incident_errors(incident, label)
    raise HTTPException(404, f"there is no incident {number!r}")


def _wants_csv(request: Request, parameters: Collection[str]) -> bool:
    """Checks the query's parameters, and returns whether it asks for CSV."""
    _check_parameters(request, [*parameters, "format"])
    if (chosen := request.query_params.get("format") or "json") not in ("json", "csv"):
        raise HTTPException(400, f"`format`: {chosen!r} is neither json nor csv")
    return chosen == "csv"


def _check_parameters(request: Request, known: Collection[str]) -> None:
    """Refuses an unknown parameter. Otherwise a misspelled filter would return everything."""
    given = request.query_params
    for name in given:
        if name not in known:
            raise HTTPException(400, f"there is no parameter {name!r}, only {', '.join(known)}")
        if len(given.getlist(name)) > 1:
            raise HTTPException(400, f"`{name}` may be given only once")
