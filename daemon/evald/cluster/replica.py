"""Keeps a read-only copy of a monitor's summaries on every node, so that any node can serve it.

The replica follows the changelog of the monitor's primary task. It is read only when it stands
between two of that task's checkpoints, so a scrape or a query never sees half of one.

The *primary* task is the one that aggregates. Its *changelog* is a Kafka partition with a record
for each key of its state.
"""

import logging
from typing import Any, cast

from evald.aggregator import Aggregator
from evald.cluster.config_history import ConfigVersion, read_history
from evald.cluster.preflight import check_state
from evald.cluster.publishing import SnapshotReader
from evald.cluster.runtime.task_store import ChangelogCopy, replica_prefix
from evald.cluster.runtime.topology import Topology
from evald.config.monitor import Monitor
from evald.errors import EvaldError
from evald.gauges.limits import alert_limit_samples
from evald.migration import open_monitor_state
from evald.model.snapshot import MonitorSnapshot
from evald.multilabel import open_aggregator
from evald.service.ingest import StoppedError
from evald.state.erasure import last_erasure
from evald.state.keyspace import Keyspace
from evald.state.monitor import monitor_keyspace
from evald.state.replication import Replication, replication_of
from evald.state.store import Store
from evald.task_logs import LogReader, LostRecordsError, ReplacedTopicError
from evald.times import NO_TIME, format_instant

log = logging.getLogger(__name__)


class ReadReplica:
    """Follows one monitor's changelog into the node's store.

    The caller fetches `tail`, the reading position, and then calls `follow`. That way all replicas
    can share one fetch.
    """

    def __init__(
        self, topology: Topology, monitor: Monitor, store: Store, reader: LogReader
    ) -> None:
        self.name = topology.monitor
        self.tasks = topology.tasks
        self._monitor = monitor
        self._store = store
        self._reader = reader
        self._changelog = topology.changelog(topology.primary_task)
        self._copy = ChangelogCopy(self._root(), self.name)
        self.tail = reader.open(self._changelog, self._copy.cursor)
        # This is true when the copy has every readable checkpoint, and no part of a later one.
        self.is_caught_up = False
        self._has_ever_caught_up = False
        self._read_error: EvaldError | None = None
        # These three are read from the copy whenever it has caught up with new records.
        self.snapshot = MonitorSnapshot(self.name, NO_TIME, list(alert_limit_samples(monitor)), [])
        self.config_history: list[ConfigVersion] = []
        self.erased_at = NO_TIME  # When the monitor last forgot an id.
        self._snapshots = SnapshotReader(self.name)
        self._is_snapshot_stale = True
        self._aggregator: Aggregator | None = None

    @property
    def keyspace(self) -> Keyspace:
        """The monitor's keyspace in the copy. What is put there is never committed."""
        return monitor_keyspace(self._root(), self.name)

    @property
    def is_readable(self) -> bool:
        """Whether the last read of the changelog gave no error. The copy may still be behind."""
        return self._read_error is None

    @property
    def has_lost_records(self) -> bool:
        """Whether Kafka no longer has changelog records that the copy needs.

        Trying again does not help, so callers stop waiting for such a replica to catch up.
        """
        return isinstance(self._read_error, LostRecordsError)

    @property
    def problem(self) -> str | None:
        if self._read_error:
            return str(self._read_error)
        return None if self._has_ever_caught_up else "this node is still reading its state"

    def follow(self) -> None:
        """Applies the records that were last fetched for `tail`."""
        try:
            # A copy that was not updated for too long may miss deletions that Kafka compacts away.
            if self._copy.is_outdated:
                self._start_over()
                return
            records = self.tail.take()
        except ReplacedTopicError:  # The monitor was reset.
            self._start_over()
            return
        except EvaldError as error:
            self._read_error = error
            return
        if records:
            # Some keys are needed only by the task's owner, and are not copied.
            needed = (
                record for record in records if replication_of(record.key) is Replication.EVERY_NODE
            )
            self._copy.apply(needed, self.tail.cursor)
            self._invalidate()
        self._read_error = None
        self.is_caught_up = self.tail.is_at_stable_offset
        if self.is_caught_up:
            self._has_ever_caught_up = True
            if self._is_snapshot_stale:
                self._read_checkpoint()

    def purge_id_texts(self) -> None:
        """Clears the node's files of the events' ids that this copy has held as text.

        With `show_ids`, the state has ids as they were sent, so that they can be shown with errors.
        They may be personal data, so the node calls this once the cluster's config hides them.
        """
        self._copy.purge_id_texts()

    def check(self, monitor: Monitor) -> None:
        """Raises if the monitor's state cannot be used with this config."""
        check_state(self.name, monitor, self.keyspace)

    def aggregator(self) -> Aggregator:
        """Returns an aggregator that can answer queries until the next `follow`."""
        if not self.is_caught_up:
            raise StoppedError(f"this node is still reading the state of {self.name}")
        if self._aggregator is None:
            root = Keyspace(cast(Store, _NonErasingStore(self._store)), replica_prefix(self.name))
            keyspace = open_monitor_state(self.name, self._monitor, root)
            self._aggregator = open_aggregator(self.name, self._monitor, keyspace)
            self._aggregator.refresh()
        return self._aggregator

    def _read_checkpoint(self) -> None:
        """Reads the config history, the last erasure and the snapshot from a caught-up copy."""
        root = self._root()
        self._is_snapshot_stale = False
        self.config_history = read_history(root)
        self.erased_at = last_erasure(self.keyspace).time
        if self._copy.needs_purge:
            self._copy.purge()
            message = "%s: the requests to forget an id have been carried out up to %s"
            log.info(message, self.name, format_instant(self.erased_at))
        self.snapshot = self._snapshots.read(root) or self.snapshot

    def _root(self) -> Keyspace:
        """Returns a new keyspace over the copy, which has no writes staged by earlier readers."""
        return Keyspace(self._store, replica_prefix(self.name))

    def _start_over(self) -> None:
        """Discards the copy, and reads the changelog again from its start."""
        self._copy.discard()
        self.tail = self._reader.open(self._changelog, self._copy.cursor)
        self.is_caught_up = False
        self._invalidate()

    def _invalidate(self) -> None:
        self._aggregator = None
        self._is_snapshot_stale = True


class _NonErasingStore:
    """A store that ignores `erase`, so that only the changelog decides what a replica holds.

    An aggregator erases what its config has no use for, and this node's config may be an older one.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    def erase(self, prefix: bytes) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)
