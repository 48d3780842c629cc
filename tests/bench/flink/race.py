"""This times evald and an Apache Flink job, from launch until each has counted every pair.

    python -m tests.bench.flink.race [--runs N] [--pairs N] [BACKLOG ...]

It needs a JDK. docs/reference/performance.md says what the Flink job leaves out.
"""

import argparse
import json
import os
import re
import subprocess
import time
from contextlib import suppress
from dataclasses import replace
from math import isclose
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.request import urlopen

import psutil

from tests.bench import traffic
from tests.bench.flink.backlogs import BACKLOGS, PARTITIONS, SHADOW
from tests.bench.measure import EVALD, RUNS
from tests.servers.kafka import Broker, jars
from tests.servers.programs import HOST, free_port, require

_HERE = Path(__file__).parent
_POLL_SECONDS = 0.2


class EvaldRun:
    def __init__(self, backlog, broker, topics, folder):
        self._address = f"{HOST}:{free_port()}"
        sources = {"predictions": {"topic": topics[0]}, "outcomes": {"topic": topics[1]}}
        config = {
            "listen": self._address,
            "kafka": {"bootstrap_servers": broker.bootstrap},
            "monitors": {"bench": traffic.MONITOR | sources | backlog.monitor},
        }
        (folder / "evald.yaml").write_text(json.dumps(config))
        self.command = [*EVALD, "run", folder / "evald.yaml"]

    def pairs_and_cost(self):
        text = ""
        with suppress(OSError), urlopen(f"http://{self._address}/metrics", timeout=60) as reply:
            text = reply.read().decode()
        series = rf'\nevald_%s\{{(?!.*"{SHADOW}").*"24h".* (\S+)'
        return [sum(map(float, re.findall(series % name, text))) for name in ("pairs", "cost")]


class FlinkRun:
    def __init__(self, _backlog, broker, topics, folder):
        libraries = f"{jars(_HERE / 'pom.xml')}/*"
        compiler = [require("javac"), "-proc:none", "-nowarn", "-cp", libraries, "-d", folder]
        subprocess.run([*compiler, *_HERE.glob("*.java")], check=True, capture_output=True)
        java = ["java", "-XX:+UseParallelGC", "-Xmx1g", f"-Djava.io.tmpdir={folder}"]
        java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{folder}:{libraries}"]
        self.command = [*java, "FlinkPeer", broker.bootstrap, *topics, folder]
        self._log = folder / "log"

    def pairs_and_cost(self):
        lines = re.findall(r"^COUNTED (.*)\n", self._log.read_text()[-4000:], re.M)
        numbers = list(map(float, lines[-1].split())) if lines else [0] * 5
        return sum(numbers[:4]), numbers[4]


def race(folder, names=tuple(BACKLOGS), runs=RUNS, pairs=None):
    for name in names:
        backlog = replace(BACKLOGS[name], pairs=pairs) if pairs else BACKLOGS[name]
        with TemporaryDirectory(dir=folder) as logs, Broker(Path(logs)) as broker:
            topics = broker.create_topic(PARTITIONS), broker.create_topic(PARTITIONS)
            cost = backlog.fill(broker, topics)
            os.sync()  # Otherwise the first run would wait for the disk.
            timings = [
                [_timed(kind, backlog, broker, topics, cost) for kind in (EvaldRun, FlinkRun)]
                for _ in range(runs)
            ]
        ours, theirs = ([*map(median, zip(*t, strict=True))] for t in zip(*timings, strict=True))
        template = "{:.1f} s, {:.1f} s of CPU, {:.0f} MB"
        yield (
            f"{name}: evald {template.format(*ours)}; Flink {template.format(*theirs)}; "
            f"{theirs[0] / ours[0]:.2f} times Flink's speed"
        )


def _timed(kind, backlog, broker, topics, true_cost):
    """Returns the elapsed seconds, the seconds of CPU, and the peak of resident megabytes."""
    with TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("w") as output:
        run = kind(backlog, broker, topics, Path(scratch))
        started, peak = time.perf_counter(), 0
        family = [process := psutil.Popen(run.command, stdout=output, stderr=output)]
        try:
            while (found := run.pairs_and_cost())[0] < backlog.pairs:
                assert process.poll() is None, log.read_text()[-2000:]
                assert time.perf_counter() - started < 900, f"stuck at {found}"
                family = [process, *process.children(recursive=True)]
                with suppress(psutil.NoSuchProcess):  # Flink starts a few that end at once
                    peak = max(peak, sum(member.memory_info().rss for member in family))
                time.sleep(_POLL_SECONDS)
            wall = time.perf_counter() - started
            assert found[0] == backlog.pairs
            assert isclose(found[1], true_cost), f"the cost is {found[1]}, and not {true_cost}"
            return (
                wall,
                sum(sum(member.cpu_times()[:4]) for member in family if member.is_running()),
                peak / 1e6,
            )
        finally:
            for member in family:  # Flink can hang while it shuts down
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog=", ".join(BACKLOGS))
    parser.add_argument("names", nargs="*", default=list(BACKLOGS))
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--pairs", type=int, help="the size of each backlog, in place of its own")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        for line in race(folder, arguments.names, arguments.runs, arguments.pairs):
            print(line, flush=True)
