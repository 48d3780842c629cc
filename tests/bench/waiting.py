"""The daemon on a backlog, with a month of predictions already waiting in its state."""

import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from evald.clock import wall_clock
from evald.state.rocks import RocksStore
from evald.times import DAY
from tests.bench.measure import RUNS, Topics, drain, scraped
from tests.bench.state_growth import Engine
from tests.servers.kafka import Broker
from tests.servers.programs import eventually

BACKLOG = 2_000_000
COUNTS = (5_000_000, 50_000_000)


def waiting(folder):
    with Broker(folder / "kafka") as broker, ProcessPoolExecutor(1) as apart:
        topics = Topics(broker).fill(BACKLOG)
        for state, prepare in [("just written at full speed", _fill), ("at rest", _settle)]:
            sizes = [apart.submit(prepare, folder / str(n), n).result() for n in COUNTS]
            runs = [[_run(topics, folder, n) for n in COUNTS] for _ in range(RUNS)]
            speeds = []
            for count, size, found in zip(COUNTS, sizes, zip(*runs, strict=True), strict=True):
                speed, peak, ready = map(median, zip(*found, strict=True))
                speeds.append(speed)
                yield (
                    f"{count:,} {state}: {speed:,.0f} events a second, {peak:.0f} MB resident, "
                    f"{size / count:.0f} bytes of disk each, ready {ready:.1f} s after a restart"
                )
            yield f"speed kept: {speeds[1] / speeds[0]:.0%}"


def _fill(state, count):
    with RocksStore(state) as store:
        now = wall_clock()
        Engine(store).feed(now - 28 * DAY, now - 2 * DAY, count, labelled=False)
        return store.size_bytes()


def _settle(state, _count):
    """Lets compaction catch up, as it would have had the month taken a month."""
    with RocksStore(state) as store:
        size = None
        while size != (size := store.size_bytes()):
            time.sleep(5)
        return size


def _run(topics, folder, count):
    evald = topics.evald(folder / "run")
    shutil.copytree(folder / str(count), evald.folder / "evald-state", copy_function=_copy)
    os.sync()  # or the first checkpoint would wait for the copy
    timing, peak = drain(evald, count + BACKLOG)  # it ends in kill -9
    started = time.perf_counter()
    with evald:
        eventually(lambda: scraped(evald, "evald_source_up"))
        ready = time.perf_counter() - started
    shutil.rmtree(evald.folder)
    return BACKLOG / timing.wall, peak, ready


def _copy(source, target):
    """RocksDB never changes a table's file, so the two can share it."""
    (os.link if source.endswith(".sst") else shutil.copy2)(source, target)
