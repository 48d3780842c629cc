"""Runs the process that reads Kafka for the daemon.

Each monitor has its own thread, so that its problems hold up no other monitor. That thread sleeps
while the monitor is idle: see polling.py. More threads poll for the idle monitors, write to the
pipe, copy offsets, and tend the workers of decoding.py. The main thread reads the daemon's
messages.

The process keeps no state. It exits when the daemon's end of the pipe closes, for any reason, and
when any thread raises. The daemon then starts another from the last positions that it received.
"""

import logging
import os
import socket
import sys
import threading
from contextlib import suppress
from queue import Queue

from evald.clock import WALL
from evald.kafka.feed.decoding import DecoderPool
from evald.kafka.feed.pipe import Hurry, pack, prepare_child, wait_for_message
from evald.kafka.feed.polling import IdlePartitionPoller
from evald.kafka.feed.reader import MonitorReader
from evald.kafka.offsets import OffsetCopier

log = logging.getLogger("evald.kafka.feed")

_MAX_QUEUED_MESSAGES = 3  # This lets reading continue while the daemon writes a checkpoint.
_FINAL_OFFSET_COPY_SECONDS = 1


def main(pipe: socket.socket) -> None:
    """Starts the threads, and handles the daemon's messages until the pipe closes.

    The first message says what to read. Each later one is a `Hurry`, or maps monitors to the
    positions that a checkpoint holds, which are copied to consumer groups for lag dashboards.
    """
    incoming = pipe.makefile("rb")
    config, source_positions, log_settings, wall_clock_offset = wait_for_message(incoming)
    # The child adopts the daemon's wall clock, so that both agree even if the system's time has
    # just been changed.
    WALL.offset = wall_clock_offset
    prepare_child(log_settings)
    threading.excepthook = _exit_on_thread_failure

    outgoing: Queue[bytes] = Queue(_MAX_QUEUED_MESSAGES)
    threading.Thread(target=_write_to_pipe, args=(outgoing, pipe)).start()
    poller = IdlePartitionPoller(config.kafka, lambda heartbeat: outgoing.put(pack(heartbeat)))
    threading.Thread(target=poller.run).start()
    decoder_pool = DecoderPool(config)
    threading.Thread(target=decoder_pool.tend_workers).start()
    readers = {}
    for name, source_position in source_positions.items():
        readers[name] = MonitorReader(
            name, config, config.kafka, source_position, poller, decoder_pool=decoder_pool
        )
        threading.Thread(target=_queue_deliveries, args=(readers[name], outgoing)).start()

    copier = OffsetCopier(config, config.kafka)
    copier.start()
    with suppress(EOFError, OSError):
        while True:
            message = wait_for_message(incoming)
            if isinstance(message, Hurry):
                readers[message.monitor].hurry()
            else:
                copier.durable = {**copier.durable, **message}
    copier.finish(_FINAL_OFFSET_COPY_SECONDS)


def _queue_deliveries(reader: MonitorReader, outgoing: Queue[bytes]) -> None:
    for message in map(pack, reader.deliveries()):
        outgoing.put(message)


def _write_to_pipe(outgoing: Queue[bytes], pipe: socket.socket) -> None:
    with suppress(OSError):  # The daemon is gone, which the main thread will notice.
        while True:
            pipe.sendall(outgoing.get())


def _exit_on_thread_failure(failure: threading.ExceptHookArgs) -> None:
    log.critical("the process that reads Kafka has failed", exc_info=failure.exc_value)
    os._exit(1)


if __name__ == "__main__":
    try:
        main(socket.socket(fileno=int(sys.argv[1])))
    except EOFError:
        pass  # The daemon died before it said what to read.
    except Exception:
        log.critical("the process that reads Kafka has failed", exc_info=True)
        os._exit(1)
    os._exit(0)  # The threads may be in the middle of a request, and they have nothing to save.
