"""Fits the process to its machine: its allocator, its cores and its limit on open files."""

import math
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

from evald import limits
from evald.errors import EvaldError

_MALLOC_THRESHOLD_BYTES = 16 << 20
# In a container, this holds its CPU limit as "QUOTA PERIOD", where the quota may be "max".
_CPU_LIMIT_FILE = Path("/sys/fs/cgroup/cpu.max")

_MAX_OPEN_FILES = 2**20
_MACOS_MAX_OPEN_FILES = 10_240  # macOS reports no hard limit, but may refuse more than this.
_STATE_SHARE = 1 / 5
_READER_SHARE = 1 / 8
_MISCELLANEOUS_FILES = 64  # Standard streams, pipes, the event loop, and files that are read once.
_MIN_HTTP_CONNECTIONS = 64
_FILES_PER_PRODUCER = 6  # Its event loop has three, and it is assumed to connect to three brokers.


def tune_process() -> None:
    """Applies the settings. It must be called before NumPy is imported."""
    # No matrix here is large enough for threads, which would only spin on a core that is needed.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc returns the pages of each large array to the system, and faults them in again for the
    # next one. But once it has freed a block of some size, it keeps the pages of smaller blocks, as
    # mallopt(3) describes under M_MMAP_THRESHOLD. So one such block is allocated and freed here.
    bytes(_MALLOC_THRESHOLD_BYTES)
    _raise_open_file_limit()


def available_cores() -> int:
    """Returns how many cores this process may keep busy, within any container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_LIMIT_FILE.read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def _raise_open_file_limit() -> None:
    """Raises the soft limit to the hard one.

    The default soft limit of 1,024 protects programs that call select(2), which evald does not.
    """
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_MAX_OPEN_FILES, _MACOS_MAX_OPEN_FILES):
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft > OPEN_FILES.limit:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


class OpenFileBudget:
    """Divides the limit on open files, so that no part of evald can starve another.

    The state and the Kafka readers have fixed shares, and reuse their files to stay within them.
    Kafka producers cannot share files, so theirs are reserved at the start. HTTP connections get
    what is left. For example, a limit of 1,024 gives 204 files to the state and 128 to the readers,
    and leaves room for producers that need up to 564.
    """

    def __init__(self) -> None:
        self._reserved = 0

    @property
    def limit(self) -> int:
        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return _MAX_OPEN_FILES if soft == resource.RLIM_INFINITY else soft

    @property
    def state_files(self) -> int:
        return int(self.limit * _STATE_SHARE)

    @property
    def reader_files(self) -> int:
        return int(self.limit * _READER_SHARE)

    @property
    def http_connections(self) -> int:
        """The most connections to keep open. They never get more than half of all the files."""
        left = max(self._unassigned - self._reserved, _MIN_HTTP_CONNECTIONS)
        return min(limits.CONNECTIONS, self.limit // 2, left)

    def reserve(self, files: int, purpose: str) -> None:
        """Sets aside the producers' files, in place of any earlier reservation.

        If they do not fit, it changes nothing, and the error gives the limit that is needed.
        """
        if files and files + _MIN_HTTP_CONNECTIONS > self._unassigned:
            unshared = files + _MIN_HTTP_CONNECTIONS + _MISCELLANEOUS_FILES
            needed = math.ceil(unshared / (1 - _STATE_SHARE - _READER_SHARE))
            raise EvaldError(
                f"evald needs a limit of {needed} open files {purpose}, and the hard limit is "
                f"{self.limit}. Raise it with `LimitNOFILE` in systemd, `--ulimit nofile` in "
                "Docker, or `ulimit -n` as root."
            )
        self._reserved = files

    @property
    def _unassigned(self) -> int:
        return self.limit - self.state_files - self.reader_files - _MISCELLANEOUS_FILES


OPEN_FILES = OpenFileBudget()


def reserve_files_for_pairs(monitors: int) -> None:
    """Reserves a producer's files for each of a single daemon's monitors that sends pairs.

    A monitor with `pairs` in its config writes each joined prediction and outcome to Kafka.
    """
    OPEN_FILES.reserve(monitors * _FILES_PER_PRODUCER, f"to send the pairs of {monitors} monitors")
