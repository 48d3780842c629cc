"""State that a released version stored opens whole, and goes on as if it had never stopped."""

import json
import tarfile

import pytest

from evald.state.rocks import FORMAT, RocksStore
from evald.state.shelf import Shelf
from evald.state.store import MemoryStore
from tests.state.released import END, FOLDERS, MONITORS, POSITIONS, SAVED, Run


@pytest.mark.parametrize("name", MONITORS)
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_released_folder_opens_whole(tmp_path, number, name):
    folder = FOLDERS / f"format-{number}"
    with tarfile.open(folder / "state.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    shown_then = json.loads((folder / "figures.json").read_text())[name]
    undisturbed = Run(name, Shelf(MemoryStore())).up_to_the_save()

    with RocksStore(tmp_path / "state") as store:
        resumed = Run(name, Shelf(store))
        shown_now = resumed.figures()
        assert {series: shown_now.get(series) for series in shown_then} == pytest.approx(shown_then)
        assert resumed.monitoring.bookmark.positions == POSITIONS
        for period in [(SAVED, SAVED + 1800), (SAVED + 1800, END)]:
            expected = undisturbed.read(*period).figures()
            assert resumed.read(*period).figures() == pytest.approx(expected)
