"""Timing whole processes, and talking to a running evald without getting in its way."""

import compileall
import re
import resource
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.request import urlopen

import psutil
from confluent_kafka import Producer

from tests.bench import traffic
from tests.servers.evald import Evald

EVALD = [sys.executable, "-m", "evald"]
RIVER_LOOP = [sys.executable, str(Path(__file__).with_name("river_loop.py"))]
RUNS = 3


class Timing(NamedTuple):
    wall: float
    cpu: float
    output: str = ""

    @classmethod
    def median(cls, runs):
        return cls(median(r.wall for r in runs), median(r.cpu for r in runs), runs[0].output)

    def __str__(self):
        return f"{self.wall:.1f} s ({self.cpu:.1f} s of CPU)"


def compile_source():
    """As pip does. Where Python may not write bytecode, each start would compile it all."""
    for package in ("evald", "metrics_core"):
        compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=1)


def timed(*command):
    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.perf_counter(), cpu()
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return Timing(time.perf_counter() - started, cpu() - used, done.stdout)


def family(evald):
    parent = psutil.Process(evald.process.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(evald):
    return sum(sum(process.cpu_times()[:2]) for process in family(evald))


def resident_mb(evald):
    return sum(process.memory_info().rss for process in family(evald)) / 1e6


def scraped(evald, pattern):
    """The sum of the series that match, without the cost of parsing the whole scrape."""
    with urlopen(f"{evald.url}/metrics", timeout=60) as reply:
        return sum(map(float, re.findall(rf"^{pattern}.* (\S+)$", reply.read().decode(), re.M)))


class Topics:
    """Two topics of three partitions."""

    def __init__(self, broker):
        self.broker = broker
        self.names = {stream: broker.create_topic(3) for stream in ("predictions", "outcomes")}
        self.producer = Producer({"bootstrap.servers": broker.bootstrap, "linger.ms": 20})

    def fill(self, count):
        for n, (stream, at, message) in enumerate(traffic.messages(count)):
            self.producer.produce(self.names[stream], message, partition=n // 2 % 3, timestamp=at)
            if n % 50_000 == 0:
                self.producer.flush()
        self.producer.flush()
        return self

    def evald(self, folder):
        monitor = traffic.MONITOR | {stream: {"topic": name} for stream, name in self.names.items()}
        kafka = {"bootstrap_servers": self.broker.bootstrap}
        return Evald(folder, {"kafka": kafka, "monitors": {"bench": monitor}})


def drain(evald, events):
    """From launch until the scrape shows them all. Gives the timing, and the peak of memory."""
    started, peak = time.perf_counter(), 0
    with evald:
        while scraped(evald, "evald_read_events_total") < events:
            peak = max(peak, resident_mb(evald))
            time.sleep(0.25)
        wall, cpu = time.perf_counter() - started, cpu_seconds(evald)
        pairs, cost = (scraped(evald, rf'evald_{name}\{{.*"24h"') for name in ("pairs", "cost"))
    return Timing(wall, cpu, f"{pairs} {cost}"), peak
