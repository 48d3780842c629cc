"""What is read from a monitor's stored state, and so has to be asked of the daemon's loop."""

import asyncio
import json
from collections.abc import Collection

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from evald.config.root import Config
from evald.export import spreadsheet
from evald.export.incident_report import incident_report
from evald.export.pair_report import csv_cells, csv_header, error_columns, error_rows
from evald.export.period_report import csv_report, json_rows
from evald.gauges.calendar import PeriodError
from evald.gauges.period_query import PARAMETERS, PeriodQuery
from evald.gauges.periods import periods
from evald.pipeline import Pipeline
from evald.service.inbox import StoppedError
from evald.service.queries import BusyError, Piece, Queries, Question
from evald.service.web.readings import respond
from evald.summaries.pair_records import PairList

_RETRY = {"Retry-After": "1"}


class StoredReadings:
    def __init__(self, config: Config, queries: Queries) -> None:
        self._config = config
        self._queries = queries

    def routes(self) -> list[Route]:
        return [
            Route("/v1/{monitor}/history", self._history),
            Route("/v1/{monitor}/incidents", self._incidents),
            Route("/v1/{monitor}/errors", self._errors),
        ]

    async def _errors(self, request: Request) -> Response:
        name, given = self._monitor(request), request.query_params
        monitor, as_csv = self._config.monitors[name], _wants_csv(request, ["window", "incident"])
        if ("window" in given) == ("incident" in given):
            raise HTTPException(400, "give either `window` or `incident`")
        if "window" in given:
            windows = {window.name: window for window in monitor.windows}
            if (window := windows.get(given["window"])) is None:
                known = ", ".join(windows)
                raise HTTPException(400, f"there is no window {given['window']!r}, only {known}")
            [errors] = await self._ask(name, lambda own, _: [own.window_errors(window)])
        else:
            [errors] = await self._ask(name, lambda own, _: [_of_incident(own, given["incident"])])
        rows = error_rows(errors)
        if as_csv:
            cells = [csv_header(error_columns(monitor), monitor), *csv_cells(rows)]
            return respond(spreadsheet.csv_text(cells), spreadsheet.CONTENT_TYPE)
        return respond(json.dumps({"monitor": name, "errors": rows}), "application/json")

    async def _incidents(self, request: Request) -> Response:
        name = self._monitor(request)
        rows = await self._ask(name, lambda own, _: incident_report(own.incidents()))
        return respond(json.dumps({"monitor": name, "incidents": rows}), "application/json")

    async def _history(self, request: Request) -> Response:
        name = self._monitor(request)
        as_csv = _wants_csv(request, PARAMETERS)
        try:
            query = PeriodQuery.parse(request.query_params)
            rows = await self._ask(
                name, lambda own, latest: periods(own.summaries, own.monitor, query, latest.samples)
            )
        except PeriodError as error:
            raise HTTPException(400, str(error)) from error

        def render() -> Response:
            if as_csv:
                text = csv_report({name: rows}, self._config.monitors, query)
                return respond(text, spreadsheet.CONTENT_TYPE)
            report = {"monitor": name, "periods": json_rows(rows, query)}
            return respond(json.dumps(report), "application/json")

        return await asyncio.to_thread(render)

    def _monitor(self, request: Request) -> str:
        name: str = request.path_params["monitor"]
        if name not in self._config.monitors:
            raise HTTPException(404, f"there is no monitor {name!r}")
        return name

    async def _ask(self, monitor: str, question: Question[Piece]) -> list[Piece]:
        try:
            return await asyncio.wrap_future(self._queries.ask(monitor, question))
        except BusyError as error:
            raise HTTPException(429, str(error), _RETRY) from error
        except StoppedError as error:
            raise HTTPException(503, str(error), _RETRY) from error


def _of_incident(pipeline: Pipeline, number: str) -> PairList:
    for incident in pipeline.incidents():
        if str(incident.number) == number:
            return pipeline.incident_errors(incident)
    raise HTTPException(404, f"there is no incident {number!r}")


def _wants_csv(request: Request, parameters: Collection[str]) -> bool:
    """Any other parameter is refused: a misspelt filter would pass the whole off as the part."""
    given, known = request.query_params, [*parameters, "format"]
    for name in given:
        if name not in known:
            raise HTTPException(400, f"there is no parameter {name!r}, only {', '.join(known)}")
        if len(given.getlist(name)) > 1:
            raise HTTPException(400, f"`{name}` may be given only once")
    if (chosen := given.get("format") or "json") not in ("json", "csv"):
        raise HTTPException(400, f"`format`: {chosen!r} is neither json nor csv")
    return chosen == "csv"
