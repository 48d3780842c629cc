"""The thread that runs a worker for each task that the group gives this node, and says so."""

import logging
import secrets
import socket
import threading
import time
from contextlib import suppress
from zlib import crc32

from evald.cluster.status import SAID_EVERY_SECONDS, pack_statuses
from evald.cluster.task_store import task_prefix
from evald.cluster.tasks import Task, Topology, nodes_name
from evald.cluster.worker import Worker
from evald.config.root import Config
from evald.errors import EvaldError
from evald.kafka.sending import TopicWriter
from evald.kafka.tasks.membership import Membership
from evald.kafka.tasks.pieces import cut
from evald.state.keyspace import CACHE_BYTES, Keyspace
from evald.state.store import Store

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_LAST_CHECKPOINT_SECONDS = 5
_COPY_KEPT_SECONDS = 3600  # a task that is back by then reads only the tail of its logs


class Dealer(threading.Thread):
    """It inherits the workers of the one `before` it that have yet to end."""

    def __init__(self, config: Config, store: Store, before: "Dealer | None") -> None:
        super().__init__(name="tasks", daemon=True)
        self._config, self._store = config, store
        self._kafka, self._cluster = config.clustered
        topologies = [Topology(name, self._cluster) for name in config.monitors]
        self._tasks = {t.state(task): task for t in topologies for task in t.tasks}
        self._logs = {task: log for log, task in self._tasks.items()}
        # A static member that comes back with other topics would cause no rebalance.
        self._member = f"{_node_id(store)}-{crc32(repr(sorted(self._tasks)).encode()):08x}"
        self._node = f"{socket.gethostname()}:{config.listen.port}"
        self._workers: dict[Task, Worker] = before._workers if before else {}
        self._had_at = dict.fromkeys(self._logs, time.monotonic())
        self._membership: Membership | None = None
        self._stopping = threading.Event()
        self.problem: str | None = None

    def run(self) -> None:
        speaker = threading.Thread(target=self._speak, name="status", daemon=True)
        speaker.start()
        while not self._stopping.is_set():
            try:
                self._deal()
                self.problem = None
            except EvaldError as error:
                if self.problem != str(error):
                    log.warning("%s", error)
                self.problem = str(error)
                self._keep_only(set())
                if self._membership:
                    self._membership.close()
                self._membership = None
                self._stopping.wait(_RETRY_SECONDS)
        self._keep_only(set())
        deadline = time.monotonic() + _LAST_CHECKPOINT_SECONDS
        for thread in [*self._workers.values(), speaker]:
            thread.join(max(0, deadline - time.monotonic()))
        if self._membership:
            self._membership.leave()

    def stop(self) -> None:
        """Hands the tasks over."""
        self._stopping.set()
        self.join()

    def _deal(self) -> None:
        membership = self._membership = self._membership or self._join_group()
        given = {self._tasks[log] for log in membership.poll() if log in self._tasks}
        self._keep_only(given)
        now = time.monotonic()
        idle = [
            task
            for task in given
            if (last := self._workers.get(task)) is None
            or (not last.is_alive() and now >= last.may_restart_at)
        ]
        # A node that has been frozen must not fence the tasks' rightful owners.
        if idle and membership.still_has([self._logs[task] for task in idle]):
            for task in idle:
                problem = self._workers[task].problem if task in self._workers else None
                worker = Worker(task, self._config, self._store, self._cache_bytes, problem)
                worker.start()
                self._workers = self._workers | {task: worker}
        self._had_at |= dict.fromkeys(self._workers, now)
        for task in [t for t, had_at in self._had_at.items() if now - had_at > _COPY_KEPT_SECONDS]:
            Keyspace(self._store, task_prefix(task)).erase()
            del self._had_at[task]

    def _join_group(self) -> Membership:
        group, topics = nodes_name(self._cluster), {log.topic for log in self._tasks}
        return Membership(self._kafka, group, self._member, topics, self._cluster.session_timeout)

    def _keep_only(self, tasks: set[Task]) -> None:
        """A worker is forgotten only once it has ended, so a task's copy never has two."""
        for task, worker in self._workers.items():
            if task not in tasks and not worker.stopping.is_set():
                log.info("%s leaves this node", task)
                worker.stopping.set()
        self._workers = {t: w for t, w in self._workers.items() if t in tasks or w.is_alive()}

    def _cache_bytes(self) -> int:
        joins = sum(task.role in ("all", "join") for task in self._workers)
        return CACHE_BYTES // max(joins, 1)

    def _speak(self) -> None:
        writer, topic, is_last = TopicWriter(self._kafka), nodes_name(self._cluster), False
        while not is_last:
            is_last = self._stopping.wait(SAID_EVERY_SECONDS)
            workers = [] if is_last else list(self._workers.values())
            statuses = [worker.status for worker in workers if not worker.stopping.is_set()]
            word = pack_statuses(self._member, self._node, statuses)
            with suppress(EvaldError):  # then its tasks are shown without an owner
                writer.send((topic, key, piece or b"") for key, piece in cut(b"", word, 0))
        writer.close()


def _node_id(store: Store) -> str:
    """It goes with the disk, as do the copies that make it worth giving a node its tasks back."""
    root = Keyspace(store)
    node_id: str = root.get("node_id") or secrets.token_hex(8)
    root.put("node_id", node_id)
    root.commit()
    return node_id
