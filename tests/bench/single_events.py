"""Single events over HTTP. The clients are plain sockets, so that they leave the cores to evald."""

import json
import re
import selectors
import socket
import time
from contextlib import ExitStack
from itertools import count

import numpy as np

from evald import limits
from tests.bench import traffic
from tests.bench.measure import cpu_seconds, scraped
from tests.servers.evald import Evald
from tests.servers.kafka import Broker
from tests.servers.programs import HOST, eventually

SECONDS = 5
CLIENTS = 32
MONITOR = traffic.MONITOR | {"predictions": {"http": True}, "outcomes": {"http": True}}


def http(folder):
    for monitors in sorted({1, 100, min(500, limits.MONITORS)}):
        names = [f"m{n}" for n in range(monitors)]
        config = {"monitors": dict.fromkeys(names, MONITOR)}
        with Evald(folder / str(monitors), config) as evald:
            yield f"{monitors} monitors, 1 client: {measure(evald, 1, names[:1])}"
            yield f"{monitors} monitors, all to one: {measure(evald, CLIENTS, names[:1])}"
            if monitors > 1:
                yield f"{monitors} monitors, spread: {measure(evald, CLIENTS, names)}"
    with Broker(folder / "kafka") as broker:
        monitor = MONITOR | {"outcomes": [{"http": True}, {"topic": broker.create_topic(3)}]}
        config = {"kafka": {"bootstrap_servers": broker.bootstrap}, "monitors": {"m0": monitor}}
        with Evald(folder / "mixed", config) as evald:
            eventually(lambda: scraped(evald, "evald_source_up"))
            yield f"a monitor with a topic too, 1 client: {measure(evald, 1, ['m0'])}"
            yield f"a monitor with a topic too: {measure(evald, CLIENTS, ['m0'])}"


def measure(evald, clients, monitors, seconds=SECONDS):
    """Each client sends its next request when the last is answered."""
    before, used = read_events(evald), cpu_seconds(evald)
    latencies = []
    with ExitStack() as opened:
        ready = opened.enter_context(selectors.DefaultSelector())
        started = time.perf_counter()
        for _ in range(clients):
            connection = opened.enter_context(socket.create_connection((HOST, evald.port)))
            ready.register(connection, selectors.EVENT_READ, Client(connection, monitors))
        while ready.get_map():
            for key, _ in ready.select():
                if (latency := key.data.receive()) is not None:
                    latencies.append(latency)
                    if time.perf_counter() < started + seconds:
                        key.data.send()
                    else:
                        ready.unregister(key.fileobj)
        rate = len(latencies) / (time.perf_counter() - started)
    cpu = (cpu_seconds(evald) - used) / len(latencies)
    eventually(lambda: read_events(evald) == before + len(latencies), 120)
    p50, p99 = np.percentile(latencies, [50, 99]) * 1000
    return (
        f"{rate:,.0f} a second, {cpu * 1000:.2f} ms of CPU each, p50 {p50:.1f} ms, p99 {p99:.0f} ms"
    )


def read_events(evald):
    time.sleep(0.5)  # a scrape of many monitors is work too
    return scraped(evald, "evald_read_events_total")


class Client:
    _ids = count()

    def __init__(self, connection, monitors):
        self._connection = connection
        self._requests = self._story(monitors)
        self.send()

    def send(self):
        path, event, self._fate = next(self._requests)
        body = json.dumps(event)
        head = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n\r\n"
        self._received, self._sent_at = b"", time.perf_counter()
        self._connection.sendall((head + body).encode())

    def receive(self):
        """The request's latency, once its answer is whole."""
        self._received += (part := self._connection.recv(4096))
        assert part, "evald hung up"
        head, _, body = self._received.partition(b"\r\n\r\n")
        if not body or len(body) < int(re.search(rb"content-length: (\d+)", head)[1]):
            return None
        assert json.loads(body).get("fates") == {self._fate: 1}, self._received
        return time.perf_counter() - self._sent_at

    def _story(self, monitors):
        """A prediction and then its label. One label in ten is sent twice."""
        chance = np.random.default_rng(next(self._ids))
        while True:
            columns = (column.tolist() for column in traffic.draw(100, chance))
            for is_fraud, score, amount in zip(*columns, strict=True):
                id = next(self._ids)
                path = f"/v1/{monitors[id % len(monitors)]}"
                yield f"{path}/predictions", {"id": id, "score": score, "amount": amount}, "new"
                label = {"id": id, "label": "fraud" if is_fraud else "legit"}
                yield f"{path}/outcomes", label, "paired"
                if id % 10 == 0:
                    yield f"{path}/outcomes", label, "duplicate"
