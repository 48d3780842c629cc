"""Stores state on disk, in a RocksDB database beside a stamp file that says what it must contain.

RocksDB cannot tell a write-ahead log that was cut short or deleted from one that ended there. So
each write carries a serial number, which then goes into the stamp too. A database that is behind
its stamp has lost something that was acknowledged.
"""

import errno
import fcntl
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Self

import rocksdict

from evald.errors import EvaldError
from evald.process import OPEN_FILES
from evald.state.backup import answer_requests
from evald.state.store import FORMAT, KeyRange, SortedWrites, prefix_range

MIN_KEYS_FOR_SST_FILE = 50_000  # A shorter run of keys is written as an ordinary batch.
_SERIAL = b"serial"
_STAMP = re.compile(rb"evald state format (\d+)\ncheckpoint (\d+)\n")
_RESTORE = "Restore it from a backup, or move it away to start with an empty state."
_SIGNS_OF_DAMAGE = re.compile(r"Corruption|No such file or directory|CURRENT: does not exist")
_FREE_SPACE = "Free some space and start evald again. No acknowledged event has been lost."
_GRANT_ACCESS = "Give evald permission to read and write everything in that folder."
_RAISE_FILE_LIMIT = "Raise the limit on open files and start again. Keep the folder as it is."
_FIX_THE_CAUSE = "Fix the cause and start again. Keep the folder as it is."
_ADVICE_BY_ERRNO = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EFBIG: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EACCES: _GRANT_ACCESS,
    errno.EPERM: _GRANT_ACCESS,
    errno.EROFS: _GRANT_ACCESS,
    errno.EMFILE: _RAISE_FILE_LIMIT,
    errno.ENFILE: _RAISE_FILE_LIMIT,
    errno.ENOMEM: _FIX_THE_CAUSE,
    errno.EIO: _FIX_THE_CAUSE,
    errno.ESTALE: _FIX_THE_CAUSE,
}
_AMPLE_OPEN_FILES = 10_000  # At 64 MiB a file, these hold over 600 GB.


class StateInUseError(EvaldError):
    """Another process has the state folder open."""


class _Lookups:
    """Counts the lookups that are under way in any thread, so that a purge can run without any.

    RocksDB keeps a compacted file while a lookup uses it, and then deletes it only at the next
    flush or compaction. On a quiet node, an erased value could stay on disk for days.
    """

    def __init__(self) -> None:
        self._count = 0
        self._changed = threading.Condition()

    def __enter__(self) -> None:
        with self._changed:
            self._count += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._count -= 1
            self._changed.notify_all()

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._count == 0)
            yield


class RocksStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writing = threading.Lock()  # A cluster's tasks write from their own threads.
        self._lookups = _Lookups()
        with ExitStack() as opened:
            self._stamp = opened.enter_context(self._locked_stamp())
            stamped_serial = self._read_stamp()
            with self._translated("cannot be opened"):
                self._options = options = _options(create=not stamped_serial)
                # Unless the family is named, rocksdict reopens it without its filters or cache.
                self._db = rocksdict.Rdict(str(folder / "db"), options, {"default": options})
                opened.callback(self._close)
                self._serial = int(self._db.get(_SERIAL) or 0)
            if self._serial < stamped_serial:
                raise EvaldError(
                    f"the state in {folder} is damaged: it ends at checkpoint {self._serial}, but "
                    f"{stamped_serial} were written. {_RESTORE}"
                )
            self._opened = opened.pop_all()
        self._has_written = False
        self._synced = rocksdict.WriteOptions()
        self._synced.sync = True
        # An id is read once and then stays in its `IdTable`, so caching its block would only push
        # other blocks out.
        self._uncached = rocksdict.ReadOptions()
        self._uncached.fill_cache(False)  # type: ignore[call-arg]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def find(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        keys = sorted(keys)  # Here and in a write, sorting saves RocksDB a third of its time.
        found = zip(keys, self._look_up(keys, None), strict=True)
        return {key: value for key, value in found if value is not None}

    def find_each(self, keys: list[bytes]) -> list[bytes | None]:
        return self._look_up(keys, self._uncached)

    def _look_up(
        self, keys: list[bytes], options: rocksdict.ReadOptions | None
    ) -> list[bytes | None]:
        with self._lookups, self._translated("cannot be read"):
            return self._db.get(keys, None, options)  # type: ignore[arg-type, return-value]

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        with self._translated("cannot be read"):
            cursor = self._db.iter()
            cursor.seek(prefix)
            while cursor.valid() and cursor.key().startswith(prefix):
                yield cursor.key(), cursor.value()
                cursor.next()
            cursor.status()  # A damaged block ends the scan silently, and only this raises.

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        _fill(batch := rocksdict.WriteBatch(raw_mode=True), _in_order(changes))
        self._commit(batch)

    def load(self, run: SortedWrites, count: int) -> None:
        with self._writing, self._translated("cannot be written"):
            if count < MIN_KEYS_FOR_SST_FILE:
                _fill(batch := rocksdict.WriteBatch(raw_mode=True), run)
                self._db.write(batch)
            else:
                self._ingest([run])

    def write_and_load(self, changes: Mapping[bytes, bytes | None], run: SortedWrites) -> None:
        with self._numbered_write() as serial:
            self._ingest([run, _in_order({**changes, _SERIAL: serial})])

    def erase(self, prefix: bytes) -> None:
        """Deletes every key with this prefix at once, however many there are."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        batch.delete_range(*prefix_range(prefix))
        self._commit(batch)
        self.purge([prefix_range(prefix)])

    def purge(self, ranges: Iterable[KeyRange]) -> None:
        """Empties the write-ahead log, and compacts the files that hold these keys."""
        with self._lookups.paused(), self._translated("cannot be written"):
            self._db.flush()
            for start, end in ranges:
                self._db.compact_range(start, end)

    def size_bytes(self) -> int:
        total = 0
        with self._translated("cannot be measured"):
            for file in (self._folder / "db").iterdir():
                with suppress(FileNotFoundError):  # Compaction deletes files meanwhile.
                    total += file.stat().st_size
        return total

    def answer_backups(self) -> None:
        answer_requests(self._folder, self._link_into)

    def _link_into(self, folder: Path) -> None:
        with self._translated("cannot be copied"):
            rocksdict.Checkpoint(self._db).create_checkpoint(str(folder / "db"))
        (folder / "stamp").write_bytes(self._stamp_text())

    def _ingest(self, runs: list[SortedWrites]) -> None:
        """Writes each run as an SST file, bypassing the write-ahead log and the memtable.

        RocksDB syncs the files, and then adds all of them to the database or none.
        """
        paths = []
        for number, run in enumerate(runs):
            parts = iter(run)
            if (first_part := next(parts, None)) is None:  # RocksDB refuses an empty file.
                continue
            path = self._folder / f"run{number or ''}.sst"
            file = rocksdict.SstFileWriter(self._options)
            # After a crash, this name may be a hard link to a file that the database still uses.
            path.unlink(missing_ok=True)
            file.open(str(path))
            _fill(file, chain([first_part], parts))
            file.finish()
            paths.append(str(path))
        moving = rocksdict.IngestExternalFileOptions()
        moving.set_move_files(True)
        if paths:
            self._db.ingest_external_file(paths, moving)

    def _commit(self, batch: rocksdict.WriteBatch) -> None:
        with self._numbered_write() as serial:
            batch.put(_SERIAL, serial)
            self._db.write(batch, self._synced)

    @contextmanager
    def _numbered_write(self) -> Iterator[bytes]:
        """Provides the serial number that the block must make durable, and then stamps it."""
        with self._writing, self._translated("cannot be written"):
            if not self._has_written:  # From here on, an older evald must refuse the folder.
                self._write_stamp()
                os.fsync(self._stamp)
                self._has_written = True
            self._serial += 1
            yield b"%d" % self._serial
            self._write_stamp()

    def _write_stamp(self) -> None:
        os.pwrite(self._stamp, self._stamp_text(), 0)

    def _stamp_text(self) -> bytes:
        return b"evald state format %d\ncheckpoint %020d\n" % (FORMAT, self._serial)

    @contextmanager
    def _locked_stamp(self) -> Iterator[int]:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            stamp = os.open(self._folder / "stamp", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise EvaldError(f"cannot use {self._folder} for state: {error.strerror}") from error
        try:
            fcntl.flock(stamp, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(stamp)
            raise StateInUseError(
                f"another evald is using the state in {self._folder}. "
                "Stop it, or give this one its own `state_dir`."
            ) from None
        try:
            yield stamp
        finally:
            os.close(stamp)

    def _read_stamp(self) -> int:
        """Returns the serial number of the last write that is known to have been made."""
        stamp = os.pread(self._stamp, 256, 0)
        if not stamp:
            return 0
        found = re.match(rb"evald state format (\d+)\n", stamp)
        if found and int(found[1]) > FORMAT:
            raise EvaldError(
                f"the state in {self._folder} has format {int(found[1])}, and this evald reads "
                f"formats up to {FORMAT}. Run the newer version, or move the folder away to start "
                "with an empty state."
            )
        if not (whole := _STAMP.fullmatch(stamp)):
            raise EvaldError(
                f"the state in {self._folder} is damaged: its file `stamp` is not valid. {_RESTORE}"
            )
        return int(whole[2])

    def _close(self) -> None:
        # Closing flushes, which a full disk refuses; the log already has everything.
        with suppress(Exception):
            self._db.close()

    @contextmanager
    def _translated(self, failure: str) -> Iterator[None]:
        """Turns any error in the block into an EvaldError that says what to do."""
        try:
            yield
        except EvaldError:  # It comes from the caller's own iterator, and is already explained.
            raise
        except Exception as error:  # rocksdict raises no narrower class.
            advice = _advice(str(error).replace(str(self._folder), ""))
            raise EvaldError(
                f"the state in {self._folder} {failure} ({error}). {advice}"
            ) from error


def _advice(error: str) -> str:
    """Says what to do about an error of RocksDB. It calls the state damaged only on evidence.

    The operating system's errors come first, because RocksDB reports some of them as corruption.
    """
    for number, advice in _ADVICE_BY_ERRNO.items():
        if os.strerror(number) in error:
            return advice
    return f"It looks damaged. {_RESTORE}" if _SIGNS_OF_DAMAGE.search(error) else _FIX_THE_CAUSE


def _in_order(changes: Mapping[bytes, bytes | None]) -> SortedWrites:
    keys = sorted(changes)
    return [(keys, list(map(changes.__getitem__, keys)))]


def _fill(target: rocksdict.WriteBatch | rocksdict.SstFileWriter, run: SortedWrites) -> None:
    for keys, values in run:
        for key, value in zip(keys, values, strict=True):
            if value is None:
                del target[key]
            else:
                target[key] = value


def _options(create: bool) -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    # Most lookups are for an absent id. With 14 bits a key, 1 in 500 is a false positive per file.
    table.set_bloom_filter(14, False)
    # Indexes stay in memory, and this shrinks them, because all keys share a long prefix.
    table.set_index_block_restart_interval(16)
    table.set_block_cache(rocksdict.Cache(32 * 2**20))
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(create)
    options.set_block_based_table_factory(table)
    options.set_write_buffer_size(32 * 2**20)  # Ids bypass the memtable, so it may be small.
    options.set_memtable_prefix_bloom_ratio(0.03)
    options.set_memtable_whole_key_filtering(True)
    options.set_allow_concurrent_memtable_write(False)  # Writes take turns anyway.
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    # The default mode drops everything after a damaged record, without an error.
    options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
    # Rewriting files costs more than consulting a few more Bloom filters, so compaction is late.
    options.set_level_zero_file_num_compaction_trigger(8)
    # Without a bound, RocksDB opens every file at the start, and so finds a damaged one sooner.
    if OPEN_FILES.state_files < _AMPLE_OPEN_FILES:
        options.set_max_open_files(OPEN_FILES.state_files)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(4 * 2**20)
    return options
