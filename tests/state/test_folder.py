"""Whatever happens to the state folder, evald never starts from less than it acknowledged."""

import os
import shutil

import pytest

from evald.errors import EvaldError
from evald.state.rocks import RocksStore


@pytest.fixture
def folder(tmp_path):
    """As kill -9 leaves it: half of its 100 writes in a table, and half only in the log."""
    for first in (0, 50):
        with RocksStore(tmp_path / "live") as store:
            for n in range(first, first + 50):
                store.write({b"key%03d" % n: os.urandom(200)})
            if first:
                shutil.copytree(tmp_path / "live", tmp_path / "state")
    return tmp_path / "state"


def read_all(folder):
    with RocksStore(folder) as store:
        return list(store.scan(b"key"))


def largest(folder, pattern):
    return max(folder.glob(f"db/{pattern}"), key=lambda file: file.stat().st_size)


def scribble(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4] = b"\xde\xad\xbe\xef"
    file.write_bytes(data)


def test_a_folder_left_by_a_crash_opens_whole(folder):
    assert len(read_all(folder)) == 100


def test_a_write_that_was_torn_and_never_acknowledged_is_dropped(folder):
    with largest(folder, "*.log").open("ab") as log:
        log.write(b"\x01\x02\x03")
    assert len(read_all(folder)) == 100


DAMAGE = {
    "log scribbled": lambda folder: scribble(largest(folder, "*.log")),
    "log cut short": lambda folder: os.truncate(largest(folder, "*.log"), 5000),
    "log deleted": lambda folder: largest(folder, "*.log").unlink(),
    "table scribbled": lambda folder: scribble(largest(folder, "*.sst")),
    "table deleted": lambda folder: largest(folder, "*.sst").unlink(),
    "manifest scribbled": lambda folder: scribble(largest(folder, "MANIFEST*")),
    "pointer deleted": lambda folder: (folder / "db/CURRENT").unlink(),
    "database deleted": lambda folder: shutil.rmtree(folder / "db"),
    "stamp scribbled": lambda folder: scribble(folder / "stamp"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_refused_every_time(folder, damage):
    DAMAGE[damage](folder)
    for _ in range(2):
        with pytest.raises(EvaldError, match=r"damaged.*Restore it"):
            read_all(folder)


def test_a_newer_format_is_refused_and_left_alone(folder):
    (folder / "stamp").write_text("evald state format 99\nwhatever comes next\n")
    with pytest.raises(EvaldError, match=r"format 99.*Run the newer version"):
        read_all(folder)
    assert "99" in (folder / "stamp").read_text()


def test_a_second_process_is_refused(folder):
    with RocksStore(folder), pytest.raises(EvaldError, match="another evald is using"):
        read_all(folder)


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(EvaldError, match=r"cannot use .*state for state"):
        read_all(tmp_path / "state")


def test_a_reopened_store_keeps_the_filter_that_spares_it_most_reads(folder):
    read_all(folder)
    in_force = max(folder.glob("db/OPTIONS-*")).read_text()
    assert "filter_policy=bloomfilter" in in_force
