from pathlib import Path

import pytest

from tests.servers.kafka import Broker


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One broker for each test process. A test that stops or harms one starts its own."""
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the published predictions are not in {folder}")
    return folder


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
