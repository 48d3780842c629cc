"""These benchmarks time whole processes of `evald replay` and `evald run --seed`."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from hashlib import md5
from math import isclose
from pathlib import Path
from urllib.request import urlopen
from uuid import UUID

import msgspec
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from tests.bench import traffic
from tests.bench.measure import EVALD, RUNS, Timing, compile_source, timed
from tests.servers.programs import free_port

PANDAS_SCRIPT = [sys.executable, str(Path(__file__).with_name("pandas_script.py"))]
EVALUATE_SCRIPT = [sys.executable, str(Path(__file__).with_name("evaluate_script.py"))]
EVENTS = 2_000_000
STEPS = 600
_ROWS_PER_GROUP = 122_880


class Files:
    """Writes files of events like those of `traffic.messages`, and knows their true cost."""

    def __init__(self, folder, events, suffix, is_shuffled=False, milliseconds_apart=2):
        self.pairs = events // 2
        rng = np.random.default_rng(0)
        fraud, scores, amounts = traffic.draw(self.pairs, rng)
        flagged = scores >= 0.5
        self.cost = 5 * (flagged & ~fraud).sum() + (15 + amounts[fraud & ~flagged]).sum()
        lag = traffic.LABEL_LAG
        times = int(time.time() * 1000) - lag - np.arange(self.pairs, 0, -1) * milliseconds_apart
        ids = pa.array(str(UUID(bytes=md5(b"%d" % at).digest())) for at in times.tolist())
        versions = pa.repeat("v1", self.pairs)
        labels = np.where(fraud, "fraud", "legit")
        columns = {
            "predictions": {
                "id": ids,
                "score": scores,
                "amount": amounts,
                "version": versions,
                "time": times,
            },
            "outcomes": {"id": ids, "label": labels, "time": times + lag},
        }
        self.paths = {stream: folder / f"{stream}.{suffix}" for stream in columns}
        for stream, path in self.paths.items():
            table = pa.table(columns[stream])
            _write(table.take(rng.permutation(self.pairs)) if is_shuffled else table, path)
        sources = {stream: {"file": str(path), "http": True} for stream, path in self.paths.items()}
        self.listen, self.config = f"127.0.0.1:{free_port()}", folder / f"{suffix}.yaml"
        monitor = traffic.MONITOR | sources
        self.config.write_text(json.dumps({"listen": self.listen, "monitors": {"bench": monitor}}))
        self.replay = [*EVALD, "replay", self.config, "--format", "prometheus"]

    def check(self, pairs, cost):
        assert float(pairs) == self.pairs, f"{pairs} pairs, should be {self.pairs}"
        assert isclose(float(cost), self.cost), f"cost {cost}, should be {self.cost}"

    def check_scrape(self, text, window="all"):
        series = rf'^evald_%s\{{.*"{window}".* (\S+)$'
        self.check(*(re.search(series % name, text, re.M)[1] for name in ("pairs", "cost")))


def _write(table, path):
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=_ROWS_PER_GROUP)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    else:
        encoder = msgspec.json.Encoder()
        with path.open("wb") as file:
            for batch in table.to_batches(_ROWS_PER_GROUP):
                file.write(encoder.encode_lines(batch.to_pylist()))


def tables(folder, events=EVENTS, runs=RUNS):
    compile_source()
    kinds = {suffix: Files(folder, events, suffix) for suffix in ("jsonl", "csv", "parquet")}
    walls = {}
    for suffix, files in kinds.items():
        commands = files.replay, [*PANDAS_SCRIPT, *files.paths.values()]
        timings = [[timed(*command) for command in commands] for _ in range(runs)]
        ours, theirs = map(Timing.median, zip(*timings, strict=True))
        files.check_scrape(ours.output)
        files.check(*theirs.output.split()[:2])
        walls[suffix] = ours.wall
        yield (
            f"{suffix}: evald {ours}, pandas {theirs}, so evald is {theirs.wall / ours.wall:.2f} "
            f"times as fast, and {walls['jsonl'] / ours.wall:.2f} times as fast as on jsonl"
        )


def evaluate(folder, events=EVENTS, runs=RUNS):
    """Compares `evald.evaluate`, and a replay, with the pandas script on the same Parquet files."""
    compile_source()
    files = Files(folder, events, "parquet")
    paths = files.paths.values()
    commands = (
        [*EVALUATE_SCRIPT, *paths, json.dumps(traffic.MONITOR)],
        files.replay,
        [*PANDAS_SCRIPT, *paths],
    )
    timings = [[timed(*command) for command in commands] for _ in range(runs)]
    called, replayed, theirs = map(Timing.median, zip(*timings, strict=True))
    files.check(*called.output.split())
    files.check_scrape(replayed.output)
    files.check(*theirs.output.split()[:2])
    for name, ours in [("evaluate", called), ("replay", replayed)]:
        ratio = theirs.wall / ours.wall
        yield f"{files.pairs:,} pairs: {name} {ours}, pandas {theirs}, {ratio:.2f} times as fast"


def flights_year(folder):
    """Replays the calm stream of the input benchmark, with all detectors and features."""
    from tests.bench.input_faults.streams import write_stream
    from tests.bench.real_alerts import flights

    compile_source()
    write_stream(folder, flights.gate(), seed=None)
    yield str(timed(*EVALD, "replay", folder / "evald.yml", "--format", "json"))


def memory(folder):
    compile_source()
    for events, is_shuffled in [(2_000_000, False), (5_000_000, True), (10_000_000, True)]:
        files = Files(folder, events, "jsonl", is_shuffled)
        with (folder / "scrape").open("w+") as scrape:
            with psutil.Popen(files.replay, stdout=scrape) as replay:
                measured = _watched(replay, lambda: replay.poll() is not None)
            files.check_scrape((folder / "scrape").read_text())
        yield f"{events:,} rows, {'shuffled' if is_shuffled else 'in order'}: {measured}"


def seed_memory(folder):
    for events in (4_000_000, 10_000_000):
        run_folder = folder / str(events)
        run_folder.mkdir()
        files = Files(run_folder, events, "jsonl", is_shuffled=True)
        yield f"{events:,} rows, shuffled: {_seeded(files, run_folder)}"


def steps(folder):
    """Measures the time that each step adds to a replay."""
    compile_source()
    for every, minutes in [("1m", 1), ("1h", 60)]:
        apart = minutes * 600  # a hundred pairs in each step
        files = Files(folder, 200 * STEPS, "jsonl", milliseconds_apart=apart)
        whole = timed(*files.replay)
        stepped = timed(*files.replay[:-1], "json", "--every", every)
        reports = stepped.output.splitlines()
        last = json.loads(reports[-1])["monitors"]["bench"]["versions"]["v1"]["windows"]["all"]
        files.check(last["pairs"], last["cost"])
        wall, cpu = (1000 * (stepped[n] - whole[n]) / len(reports) for n in range(2))
        yield f"{len(reports)} steps of {every}: {wall:.1f} ms each ({cpu:.1f} ms of CPU)"


def _seeded(files, folder):
    def scrape():
        assert daemon.poll() is None, daemon.stderr.read()
        with suppress(OSError), urlopen(f"http://{files.listen}/metrics") as reply:
            return reply.read().decode()
        return ""

    command = [*EVALD, "run", files.config, "--seed"]
    with psutil.Popen(command, cwd=folder, stderr=subprocess.PIPE) as daemon:
        try:
            measured = _watched(daemon, lambda: "evald_pairs{" in scrape())
            files.check_scrape(scrape(), "24h")
        finally:
            daemon.kill()
    return measured


def _watched(process, is_done):
    """Reports the time and peak memory. A page that forked processes share counts for each."""
    started, peak = time.perf_counter(), 0
    while not is_done():
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    return f"{time.perf_counter() - started:.1f} s, at most {peak / 1e6:.0f} MB in all processes"
