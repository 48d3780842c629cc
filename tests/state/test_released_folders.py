"""State that a released version stored opens whole, and goes on as if it had never stopped."""

import json
import tarfile
from unittest.mock import DEFAULT, Mock

import pytest

from evald import migration
from evald.state.keyspace import Keyspace
from evald.state.rocks import RocksStore
from evald.state.store import FORMAT, MemoryStore
from tests.state.released import END, FOLDERS, MONITORS, POSITIONS, SAVED, Run, write


def unpack(number, place):
    """Returns the figures that were shown when it was saved."""
    folder = FOLDERS / f"format-{number}"
    if number == FORMAT and not folder.exists():  # it is kept from its release on
        (folder := place / "unreleased").mkdir()
        write(folder)
    with tarfile.open(folder / "state.tar.gz") as archive:
        archive.extractall(place, filter="data")
    return json.loads((folder / "figures.json").read_text())


def check_whole(name, store, shown_then):
    undisturbed = Run(name, Keyspace(MemoryStore())).up_to_the_save()
    resumed = Run(name, Keyspace(store))
    shown_now = resumed.figures()
    assert {series: shown_now.get(series) for series in shown_then} == pytest.approx(shown_then)
    assert resumed.monitoring.bookmark.positions == POSITIONS
    for period in [(SAVED, SAVED + 1800), (SAVED + 1800, END)]:
        expected = undisturbed.read(*period).figures()
        assert resumed.read(*period).figures() == pytest.approx(expected)


@pytest.mark.parametrize("name", MONITORS)
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_released_folder_opens_whole(tmp_path, number, name):
    shown_then = unpack(number, tmp_path)[name]
    with RocksStore(tmp_path / "state") as store:
        check_whole(name, store, shown_then)


class KilledError(Exception):
    pass


@pytest.mark.parametrize("writes", [0, 1, 2, 3])
def test_a_migration_that_is_killed_goes_on(tmp_path, monkeypatch, writes):
    shown_then = unpack(1, tmp_path)["cards"]
    monkeypatch.setattr(migration, "ENTRIES_AT_ONCE", 25)
    with RocksStore(tmp_path / "state") as store:
        store.write = Mock(wraps=store.write, side_effect=[DEFAULT] * writes + [KilledError])
        with pytest.raises(KilledError):
            Run("cards", Keyspace(store))
    with RocksStore(tmp_path / "state") as store:
        check_whole("cards", store, shown_then)
