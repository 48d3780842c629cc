"""Takes events by HTTP, at POST /v1/{monitor}/{stream}, and requests to forget an id.

A request is answered with 200 only once its events are durable. A bad record is rejected alone and
listed in the response. After any other status, the request is safe to send again.
"""

import asyncio
import codecs
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from evald import limits
from evald.clock import wall_clock
from evald.config.monitor import Monitor
from evald.config.root import Config
from evald.decode.decoder import Decoder
from evald.decode.json import read_json
from evald.decode.reasons import Fault
from evald.decode.registry import RegistryUnavailableError
from evald.errors import EvaldError
from evald.files.json import array_items, top_level_values
from evald.limits import REQUEST_RECORDS
from evald.model.changes import FOUND
from evald.model.events import NO_LABEL, Events
from evald.model.records import Headers, Records, TooManyRecordsError
from evald.service.forgetting import forget_request
from evald.service.ingest import BehindError, Fates, Inbox, StoppedError
from evald.service.web.access import check_writer, retry_later
from evald.tokens import TOKEN_HEADER

BODY_SECONDS = 30.0
REJECTIONS_LISTED = 1000

_SMALL_BYTES = 4096  # Decoding a body this small costs less than handing it to a thread.
_LARGE_BYTES = 2**20
_CREDENTIALS = {"authorization", "proxy-authorization", "cookie", TOKEN_HEADER.lower()}


class TooManyRequestsError(Exception):
    """A monitor has its whole share of requests in flight, and no other place is free."""


class ConcurrencyLimiter:
    """Limits the requests in flight. A monitor may borrow idle places, but cannot starve others."""

    def __init__(self, monitors: int) -> None:
        even_share = limits.REQUESTS_IN_FLIGHT // max(monitors, 1)
        self._share = max(even_share, limits.MIN_REQUESTS_PER_MONITOR)
        self._taken = Counter[str]()

    @contextmanager
    def taken_by(self, monitor: str) -> Iterator[None]:
        in_flight = self._taken[monitor]
        if in_flight >= self._share and self._taken.total() >= limits.REQUESTS_IN_FLIGHT:
            raise TooManyRequestsError(
                f"{in_flight} requests for this monitor are in flight already. Try again shortly."
            )
        self._taken[monitor] += 1
        try:
            yield
        finally:
            self._taken[monitor] -= 1


def read_request(body: bytes, headers: Iterable[tuple[bytes, bytes]], arrival: int) -> Records:
    """Cuts a body into records. A malformed record is kept, for the decoder to reject.

    A record's position is its line number, or its place in the array, counted from 1.
    """
    records = dict(islice(_split(body.removeprefix(codecs.BOM_UTF8)), REQUEST_RECORDS + 1))
    if len(records) > REQUEST_RECORDS:
        raise TooManyRecordsError(
            f"a request may hold {REQUEST_RECORDS:,} records at most. Send them in several "
            "requests."
        )
    return Records(
        origin="request",
        positions=list(records),
        values=list(records.values()),
        arrivals=[arrival] * len(records),
        headers=[_without_credentials(headers)] * len(records),
    )


class NotATableError(Exception):
    """A request with `table=true` has a record that is not a JSON object."""


def as_table(records: Records) -> Records:
    """Returns the records as the rows of a table, so that they are read as a CSV file's are.

    The config's paths still apply, but they match a column's name whatever its case and outer
    spaces, and a blank cell counts as absent. `evald send` asks for this when its file is a table.
    """
    rows = []
    for position, value in zip(records.positions, records.values, strict=True):
        row = read_json(value) if isinstance(value, bytes) else None
        if not isinstance(row, dict):
            raise NotATableError(f"with `table=true`, record {position} must be a JSON object")
        rows.append(row)
    return replace(records, values=rows)


def _without_credentials(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Drops the headers with secrets, since a config's paths can read any header that is left."""
    named = ((name.decode("latin-1").lower(), value) for name, value in headers)
    return [(name, value) for name, value in named if name not in _CREDENTIALS]


def _split(body: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the position and text of each record of a JSON array, an object, or JSON Lines."""
    text = body.strip()
    if text.startswith(b"{") and len(text) <= _SMALL_BYTES and _is_one_value(text):
        return enumerate([text], 1)  # This common case needs no scan of the brackets.
    if (items := array_items(text)) is not None:
        return enumerate((item.strip() for _, item in items), 1)
    # This is one object, or JSON Lines from `curl -d @FILE`, which drops the line ends.
    if text.startswith(b"{") and b"\n" not in text:
        return enumerate((value for _, value in top_level_values(text)), 1)
    if text.startswith(b"{") and _is_one_value(text):
        return enumerate([text], 1)
    return ((number, line) for number, line in _lines(body) if line)


def _lines(body: bytes) -> Iterator[tuple[int, bytes]]:
    return enumerate(map(bytes.strip, io.BytesIO(body)), 1)


def _is_one_value(text: bytes) -> bool:
    return not isinstance(read_json(text), Fault)


def check_undo(undo: str | None, stream: str, monitor: Monitor) -> None:
    """Raises an HTTP error if the `undo` parameter cannot be used for this stream."""
    if undo is None:
        return
    if undo not in ("overrule", "withdraw"):
        raise HTTPException(400, f"`undo` must be overrule or withdraw, not {undo!r}")
    if stream != "outcomes":
        raise HTTPException(
            400, "only outcomes can be undone, because evald always keeps an id's first prediction"
        )
    if undo == "overrule" and monitor.join == "latest":
        raise HTTPException(
            400,
            "an outcome cannot be overruled under `join: latest`, because its time says which "
            "prediction it is for. Instead, send the right label with the same `time` as the "
            "wrong one.",
        )


def as_undo(undo: str | None, events: Events) -> Events:
    """Changes posted outcomes so that they undo a wrong batch of labels.

    With `overrule` they are dated now, so they win over any label that is held. With `withdraw`
    they remove the label, but keep their times, so that a newer and correct label stays.
    """
    if undo is None:
        return events
    rows = events.outcomes.copy()
    if undo == "overrule":
        rows["time"] = np.maximum(rows["time"], rows["arrival"])
    else:
        rows["label"] = NO_LABEL
    return replace(events, outcomes=rows)


class IngestRoutes:
    def __init__(self, config: Config, inbox: Inbox, token: bytes | None) -> None:
        self._monitors = config.monitors
        self._takes_posts = config.takes_posts
        self._inbox = inbox
        self._token = token
        self._has_registry = config.schema_registry is not None
        # Each monitor decodes one body at a time, and all monitors one large body at a time. That
        # bounds the memory, yet a monitor whose schema registry hangs does not block small posts.
        self._decoding_locks = {name: asyncio.Lock() for name in config.monitors}
        self._large_body_lock = asyncio.Lock()
        self._decoders: dict[tuple[str, str], list[Decoder]] = {}
        for name, monitor in config.monitors.items():
            for stream, source in monitor.sources:
                if source.http:
                    decoder = Decoder(monitor, stream, source, config.schema_registry)
                    self._decoders.setdefault((name, stream), []).append(decoder)
        self._limiter = ConcurrencyLimiter(len({name for name, _ in self._decoders}))

    async def post(self, request: Request) -> Response:
        """Takes the events of the stream `predictions` or `outcomes`, if it has `http: true`."""
        check_writer(request.headers, self._token)
        monitor, stream = request.path_params["monitor"], request.path_params["stream"]
        if (monitor, stream) not in self._decoders:
            raise HTTPException(404, "no source with `http: true` is configured at this path")
        check_undo(request.query_params.get("undo"), stream, self._monitors[monitor])
        with self._admitted(monitor):
            events, fates = await self._decode_and_submit(request, monitor, stream)
        return JSONResponse(_receipt(events, stream, fates))

    async def forget(self, request: Request) -> Response:
        """Erases an id. It comes in the body, because proxies write addresses to their logs."""
        check_writer(request.headers, self._token)
        name = request.path_params["monitor"]
        if (monitor := self._monitors.get(name)) is None:
            raise HTTPException(404, f"there is no monitor {name!r}")
        # A daemon that only reads Kafka needs no token to start, even where anyone can reach it.
        if not self._takes_posts(name):
            raise HTTPException(
                403,
                f"{name} has no HTTP source, so it forgets an id only with a token. Set "
                "`http.token` or `http.token_file`, and reload evald. With a single daemon, you "
                "can instead stop it and run `evald forget` again.",
            )
        with self._admitted(name):
            id, arrival = _id_in(await _read_body(request)), wall_clock()
            try:
                events = forget_request(monitor, id, arrival)
            except EvaldError as error:
                raise HTTPException(400, str(error)) from error
            fates = await asyncio.wrap_future(self._inbox.submit(name, events, arrival, monitor))
        stream, fate = FOUND
        # A cluster answers before any of its tasks has seen the request.
        return JSONResponse({"found": bool(fates[stream][fate]) if fates else None})

    @contextmanager
    def _admitted(self, monitor: str) -> Iterator[None]:
        """Counts a request as in flight, and turns its failures into HTTP errors."""
        try:
            with self._limiter.taken_by(monitor):
                yield
        except NotATableError as error:
            raise HTTPException(400, str(error)) from error
        except TooManyRecordsError as error:
            raise HTTPException(413, str(error)) from error
        except (TooManyRequestsError, BehindError) as error:
            raise retry_later(429, error) from error
        except (StoppedError, RegistryUnavailableError) as error:
            raise retry_later(503, error) from error

    async def _decode_and_submit(
        self, request: Request, monitor: str, stream: str
    ) -> tuple[Events, Fates]:
        """Decodes the body for each HTTP source, and waits until the events are durable."""
        body = await _read_body(request)
        arrival = wall_clock()

        def decode() -> Events:
            records = read_request(body, request.headers.raw, arrival)
            if request.query_params.get("table") == "true":
                records = as_table(records)
            decoders = self._decoders[monitor, stream]
            parts = [decoder.decode(records, arrival) for decoder in decoders]
            events = parts[0] if len(parts) == 1 else Events.concatenate(parts)
            return as_undo(request.query_params.get("undo"), events)

        size_lock = self._large_body_lock if len(body) > _LARGE_BYTES else nullcontext()
        async with self._decoding_locks[monitor], size_lock:
            # A schema registry may have to be asked, which must not block the event loop.
            is_quick = len(body) <= _SMALL_BYTES and not self._has_registry
            events = decode() if is_quick else await asyncio.to_thread(decode)
        durable = self._inbox.submit(monitor, events, arrival, self._monitors[monitor])
        return events, await asyncio.wrap_future(durable)


async def _read_body(request: Request) -> bytes:
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise HTTPException(415, "send the body uncompressed, with no Content-Encoding")
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body))
    except TimeoutError:
        cause = f"the body did not arrive within {BODY_SECONDS:g} seconds"
        raise HTTPException(408, cause, {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(
            400, "the connection closed before the whole body had arrived"
        ) from None
    return bytes(body)


def _id_in(body: bytes) -> object:
    value = read_json(body) if len(body) <= limits.MESSAGE_BYTES else None
    if isinstance(value, dict) and value.keys() == {"id"}:
        return value["id"]
    raise HTTPException(400, 'the body must be one JSON object such as {"id": "abc"}')


def _check_size(size: int) -> None:
    if size > limits.REQUEST_BYTES:
        raise HTTPException(
            413,
            f"a request may hold {limits.REQUEST_BYTES:,} bytes at most. Send the records in "
            "several requests.",
        )


def _receipt(events: Events, stream: str, fates: Fates) -> dict[str, Any]:
    """Returns the body of a successful response.

    `fates` counts what the join did with the events, such as "paired" or "duplicate". `label_fates`
    does so for the labels that predictions carry in their own records. A skipped record is one that
    the source's `where` filtered out.
    """
    listed = sorted(events.rejections, key=lambda rejection: rejection.position)[:REJECTIONS_LISTED]
    own_labels = fates.get("outcomes") if stream == "predictions" else None
    return {
        "accepted": len(events.predictions if stream == "predictions" else events.outcomes),
        "fates": fates.get(stream, {}),
        **({"label_fates": own_labels} if own_labels else {}),
        "skipped": events.skipped.get(stream, 0),
        "rejected": len(events.rejections),
        "rejections": [
            {"position": rejection.position, "reason": rejection.reason, "cause": rejection.cause}
            for rejection in listed
        ],
    }
