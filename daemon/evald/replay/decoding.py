"""Files become events. Big ones are decoded by worker processes while this one reads."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import replace
from itertools import chain, islice

from evald.config.monitor import Monitor, Stream
from evald.config.source import Source
from evald.events.columns import Events
from evald.events.decoder import Decoder
from evald.replay.plan import Input, Plan
from evald.snapshot import Rejection
from evald.sources.files.chunk import Chunk
from evald.sources.files.hints import table_hints
from evald.sources.files.reader import read_file
from evald.times import wall_clock

CHUNKS_WITHOUT_WORKERS = 20  # starting workers takes about as long as decoding these
_MOST_WORKERS = 4  # one reader cannot feed more


def decode_files(plan: Plan, advance: Callable[[float], None]) -> Events:
    chunks = (
        (given, chunk)
        for given in plan.inputs
        for chunk in read_file(
            given.path, table_hints(given.source, given.stream, plan.monitor.slices), advance
        )
    )
    workers = min(os.cpu_count() or 1, _MOST_WORKERS)
    parts = [
        decode_chunk(plan.monitor, given.stream, given.source, chunk)
        for given, chunk in islice(chunks, CHUNKS_WITHOUT_WORKERS if workers > 1 else None)
    ]
    if more := list(islice(chunks, 1)):
        parts += _in_workers(plan.monitor, chain(more, chunks), workers)
    return Events.concatenate([Events.none(plan.monitor), *parts])


def decode_chunk(monitor: Monitor, stream: Stream, source: Source, chunk: Chunk) -> Events:
    events = Decoder(monitor, stream, source).decode(chunk.records, wall_clock())
    origin = chunk.records.origin
    broken = [Rejection(stream, "malformed", cause, origin, line) for line, cause in chunk.broken]
    rejections = sorted([*events.rejections, *broken], key=lambda rejection: rejection.position)
    return replace(events, rejections=rejections)


def _in_workers(
    monitor: Monitor, chunks: Iterator[tuple[Input, Chunk]], workers: int
) -> Iterator[Events]:
    """In the order of the chunks, with only a few of them read ahead."""
    # Not forked: DuckDB and the progress bar have threads.
    context = multiprocessing.get_context("spawn")
    pending: deque[Future[Events]] = deque()
    with ProcessPoolExecutor(workers, context, _start_worker) as pool:
        for given, chunk in chunks:
            pending.append(pool.submit(decode_chunk, monitor, given.stream, given.source, chunk))
            if len(pending) > 4 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _start_worker() -> None:
    """Ctrl-C is the parent's to handle, and a worker does not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
