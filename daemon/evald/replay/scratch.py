"""Where a large replay keeps what does not fit in memory. Only its user can read any of it."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir

from evald.errors import EvaldError
from evald.state.keyspace import Keyspace
from evald.state.store import MemoryStore

BYTES_WITHOUT_A_FILE = 16 << 20
_ON_DISK = Path("/var/tmp")  # /tmp is often memory


class ScratchFile:
    """Bytes that are appended, and read by their offset. The first few stay in memory.

    The file has no name, so nothing is left of it however the process ends.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._start = bytearray()
        self._descriptor: int | None = None
        self._size = 0

    def open(self) -> None:
        """All from now on goes to the file, which a process that is forked later can share."""
        self._folder = self._folder or _default_folder()
        with _explained(self._folder), TemporaryFile(dir=self._folder) as file:
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    def append(self, data: bytes | memoryview) -> int:
        """Returns its offset."""
        offset, self._size = self._size, self._size + len(data)
        if self._descriptor is None and self._size > BYTES_WITHOUT_A_FILE:
            self.open()
        if self._descriptor is None:
            self._start += data
        else:
            with _explained(self._folder):
                while data:
                    data = data[os.write(self._descriptor, data) :]
        return offset

    def read(self, offset: int, size: int) -> bytes | bytearray:
        """Some of what one `append` was given."""
        if self._descriptor is None or offset < len(self._start):
            return self._start[offset : offset + size]
        return os.pread(self._descriptor, size, offset - len(self._start))


@contextmanager
def scratch_folder(is_needed: bool) -> Iterator[Path | None]:
    if not is_needed:
        yield None
        return
    with _explained(parent := _default_folder()):
        temporary = TemporaryDirectory(prefix="evald-replay-", dir=parent)
    with temporary as folder:
        yield Path(folder)


@contextmanager
def scratch_keyspace(folder: Path | None) -> Iterator[Keyspace]:
    """Without a folder, in memory."""
    if folder is None:
        yield Keyspace(MemoryStore())
        return
    from evald.state.rocks import RocksStore  # most replays never load RocksDB

    with RocksStore(folder) as store:
        yield Keyspace(store)


def _default_folder() -> Path:
    if "TMPDIR" not in os.environ and os.access(_ON_DISK, os.W_OK):
        return _ON_DISK
    with _explained(Path("/tmp")):
        return Path(gettempdir())


@contextmanager
def _explained(folder: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EvaldError(
            f"cannot keep temporary files in {folder}: {error.strerror or error}. "
            "Free some space there or, for a replay, set TMPDIR to another folder"
        ) from error
