"""Files become events. Big ones are decoded by worker processes while this one reads."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from evald.clock import wall_clock
from evald.config.monitor import Stream
from evald.decode.columns import Events
from evald.decode.decoder import Decoder
from evald.files.chunk import Chunk
from evald.files.hints import table_hints
from evald.files.reader import read_file
from evald.replay.plan import ReplayPlan
from evald.snapshot import Rejection

CHUNKS_WITHOUT_WORKERS = 20  # starting workers takes about as long as decoding these
_MOST_WORKERS = 4  # one reader cannot feed more


class Decoded(NamedTuple):
    events: Events
    never_found: dict[str, list[str]]  # by file: the fields of the config that no record has


class _Part(NamedTuple):
    place: int  # of its file in the plan
    events: Events
    never_found: list[str]


def decode_files(plan: ReplayPlan, advance: Callable[[float], None]) -> Decoded:
    chunks = (
        (place, chunk)
        for place, given in enumerate(plan.inputs)
        for chunk in read_file(
            given.path, table_hints(given.source, given.stream, plan.monitor.slices), advance
        )
    )
    workers = min(os.cpu_count() or 1, _MOST_WORKERS)
    first = islice(chunks, CHUNKS_WITHOUT_WORKERS if workers > 1 else None)
    parts = [_decode_part(plan, place, chunk) for place, chunk in first]
    if more := list(islice(chunks, 1)):
        parts += _in_workers(plan, chain(more, chunks), workers)

    never_found: dict[str, list[str]] = defaultdict(list)
    for place, given in enumerate(plan.inputs):
        if lacks := [set(p.never_found) for p in parts if p.place == place and len(p.events)]:
            never_found[str(given.path)] += sorted(set.intersection(*lacks))
    events = Events.concatenate([Events.none(plan.monitor), *(part.events for part in parts)])
    return Decoded(events, never_found)


def decode_chunk(decoder: Decoder, stream: Stream, chunk: Chunk) -> Events:
    events = decoder.decode(chunk.records, wall_clock())
    origin = chunk.records.origin
    broken = [Rejection(stream, "malformed", cause, origin, line) for line, cause in chunk.broken]
    rejections = sorted([*events.rejections, *broken], key=lambda rejection: rejection.position)
    return replace(events, rejections=rejections)


def _decode_part(plan: ReplayPlan, place: int, chunk: Chunk) -> _Part:
    stream, source, _ = plan.inputs[place]
    decoder = Decoder(plan.monitor, stream, source)
    return _Part(place, decode_chunk(decoder, stream, chunk), decoder.never_found)


def _in_workers(
    plan: ReplayPlan, chunks: Iterator[tuple[int, Chunk]], workers: int
) -> Iterator[_Part]:
    """In the order of the chunks, with only a few of them read ahead."""
    # Not forked: DuckDB and the progress bar have threads.
    context = multiprocessing.get_context("spawn")
    pending: deque[Future[_Part]] = deque()
    with ProcessPoolExecutor(workers, context, _start_worker) as pool:
        for place, chunk in chunks:
            pending.append(pool.submit(_decode_part, plan, place, chunk))
            if len(pending) > 4 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _start_worker() -> None:
    """Ctrl-C is the parent's to handle, and a worker does not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(100_000)  # records come by the ten thousand, and form no cycles
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
