"""HTTP input: a request is answered 200 only once its events are durable."""

import asyncio
from contextlib import nullcontext
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from evald import limits
from evald.clock import wall_clock
from evald.config.root import Config
from evald.decode.columns import Events
from evald.decode.decoder import Decoder
from evald.decode.registry import RegistryUnavailableError
from evald.records import TooManyRecordsError
from evald.service.fates import Fates
from evald.service.inbox import BehindError, Inbox, StoppedError
from evald.service.web.access import check_writer
from evald.service.web.body import NotATableError, as_table, read_request
from evald.service.web.slots import NoSlotError, Slots
from evald.service.web.undoing import as_undo, check_undo

BODY_SECONDS = 30.0
REJECTIONS_LISTED = 1000

_SMALL_BYTES = 4096  # decoding so little costs less than handing it to a thread
_LARGE_BYTES = 2**20
_RETRY = {"Retry-After": "1"}


class Intake:
    def __init__(self, config: Config, inbox: Inbox, token: bytes | None) -> None:
        self._monitors = config.monitors
        self._inbox = inbox
        self._token = token
        self._has_registry = config.schema_registry is not None
        # Bodies take turns to be decoded, which bounds the memory. Only the large ones of other
        # monitors wait for one that is slow, as it is when the schema registry hangs.
        self._turns = {name: asyncio.Lock() for name in config.monitors}
        self._large_turn = asyncio.Lock()
        self._decoders: dict[tuple[str, str], list[Decoder]] = {}
        for name, monitor in config.monitors.items():
            for stream, source in monitor.sources:
                if source.http:
                    decoder = Decoder(monitor, stream, source, config.schema_registry)
                    self._decoders.setdefault((name, stream), []).append(decoder)
        self._slots = Slots(len({name for name, _ in self._decoders}))

    async def post(self, request: Request) -> Response:
        check_writer(request.headers, self._token)
        monitor, stream = request.path_params["monitor"], request.path_params["stream"]
        if (monitor, stream) not in self._decoders:
            raise HTTPException(404, "no source with `http: true` is configured at this path")
        check_undo(request.query_params.get("undo"), stream, self._monitors[monitor])
        try:
            with self._slots.taken_by(monitor):
                events, fates = await self._deliver(request, monitor, stream)
        except NotATableError as error:
            raise HTTPException(400, str(error)) from error
        except TooManyRecordsError as error:
            raise HTTPException(413, str(error)) from error
        except (NoSlotError, BehindError) as error:
            raise HTTPException(429, str(error), _RETRY) from error
        except (StoppedError, RegistryUnavailableError) as error:
            raise HTTPException(503, str(error), _RETRY) from error
        return JSONResponse(_receipt(events, stream, fates))

    async def _deliver(self, request: Request, monitor: str, stream: str) -> tuple[Events, Fates]:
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

        large_turn = self._large_turn if len(body) > _LARGE_BYTES else nullcontext()
        async with self._turns[monitor], large_turn:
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
        raise HTTPException(400, "the connection closed before the body's end") from None
    return bytes(body)


def _check_size(size: int) -> None:
    if size > limits.REQUEST_BYTES:
        raise HTTPException(413, f"a request may hold {limits.REQUEST_BYTES:,} bytes at most")


def _receipt(events: Events, stream: str, fates: Fates) -> dict[str, Any]:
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
