"""Decodes the records that a reader has released, on the machine's spare cores if it has any.

The reader's process and the daemon's take a core each. During a backlog, further cores run worker
processes that do nothing but decode. A worker keeps no position, and its results are taken in the
order in which the records were released. So the events are the same with any number of workers.

A worker exits when its pipe closes. If one dies, so does the reader's process, which the daemon
then starts again.
"""

import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from evald import logs
from evald.config.root import Config
from evald.decode.decoder import Decoder
from evald.decode.registry import RegistryUnavailableError
from evald.kafka.feed.partition_set import RecordDecoder
from evald.kafka.feed.pipe import pack, prepare_child, start_child, wait_for_message
from evald.model.events import Events
from evald.model.records import Records
from evald.process import available_cores

_RESERVED_CORES = 2
# Each worker takes about 130 MB. Eight already decode faster than the join can take their events.
_MAX_WORKERS = 8
_IDLE_WORKER_SECONDS = 30

Released = Mapping[str, Records]  # The key is the partition's name, TOPIC/INDEX.
Decoded = list[tuple[str, Events]]  # Each partition's name, with the events of one of its sources.


class TopicDecoders:
    """Decodes the records of one monitor's topics, in the calling thread."""

    def __init__(
        self, config: Config, name: str, extra_topics: Mapping[str, RecordDecoder] = {}
    ) -> None:
        # A topic has several decoders if several of the monitor's sources name it.
        self._by_topic = {topic: [decoder] for topic, decoder in extra_topics.items()}
        monitor = config.monitors[name]
        for stream, source in monitor.sources:
            decoder = Decoder(monitor, stream, source, config.schema_registry)
            for topic in dict.fromkeys(source.topic):
                self._by_topic.setdefault(topic, []).append(decoder)

    def decode(self, released: Released, now: int) -> Decoded:
        """Raises RegistryUnavailableError if a schema cannot be fetched."""
        decoded: Decoded = []
        for partition_name, records in released.items():
            topic, _, _ = partition_name.partition("/")
            # The messages are copied out of their fetch only now, so that they are parsed while
            # they are still in the processor's cache, and so that a worker does the copying.
            messages: list[Any] = list(records.values)
            copied = replace(records, values=messages)
            decoded += [(partition_name, d.decode(copied, now)) for d in self._by_topic[topic]]
        return decoded


class DecoderPool:
    """Runs the workers that all the readers of one process share. `size` may be 0."""

    def __init__(self, config: Config) -> None:
        self.size = min(max(available_cores() - _RESERVED_CORES, 0), _MAX_WORKERS)
        self._config = config
        # Each of these threads only waits for one worker's answer.
        self._threads = ThreadPoolExecutor(max(self.size, 1))
        self._idle_workers = deque[_Worker]()  # The one that has been idle longest is first.
        self._lock = threading.Lock()

    def submit(self, monitor: str, released: Released, now: int) -> Future[Decoded]:
        """Starts to decode. A worker is started only if all the existing ones are busy."""
        return self._threads.submit(self._decode, monitor, released, now)

    def tend_workers(self) -> None:
        """Runs forever in its own thread, and frees the workers' memory after a backlog."""
        while True:
            time.sleep(_IDLE_WORKER_SECONDS)
            self.stop_workers_idle_for(_IDLE_WORKER_SECONDS)

    def stop_workers_idle_for(self, seconds: float) -> None:
        unused_since = time.monotonic() - seconds
        with self._lock:
            while self._idle_workers and self._idle_workers[0].used_at < unused_since:
                self._idle_workers.popleft().stop()

    def _decode(self, monitor: str, released: Released, now: int) -> Decoded:
        with self._lock:
            worker = self._idle_workers.pop() if self._idle_workers else _Worker(self._config)
        answer = worker.ask(monitor, released, now)
        with self._lock:
            self._idle_workers.append(worker)
        if isinstance(answer, RegistryUnavailableError):
            raise answer
        return answer


class _Worker:
    """Is the reader's handle on one worker process."""

    def __init__(self, config: Config) -> None:
        self.used_at = time.monotonic()
        self._process, self._socket = start_child(__name__)
        self._answers = self._socket.makefile("rb")
        self._socket.sendall(pack((config, logs.settings())))

    def ask(self, monitor: str, released: Released, now: int) -> Decoded | RegistryUnavailableError:
        self._socket.sendall(pack((monitor, released, now)))
        answer: Decoded | RegistryUnavailableError = wait_for_message(self._answers)
        self.used_at = time.monotonic()
        return answer

    def stop(self) -> None:
        self._answers.close()
        self._socket.close()
        self._process.wait()


def _work(pipe: socket.socket) -> None:
    """Runs in a worker, and answers requests until the pipe closes."""
    requests = pipe.makefile("rb")
    config, log_settings = wait_for_message(requests)
    prepare_child(log_settings)
    decoders_of = cache(partial(TopicDecoders, config))
    while True:
        monitor, released, now = wait_for_message(requests)
        try:
            pipe.sendall(pack(decoders_of(monitor).decode(released, now)))
        except RegistryUnavailableError as error:
            pipe.sendall(pack(error))


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _work(socket.socket(fileno=int(sys.argv[1])))
