"""Each recipe of docs/recipes.md, with the config and the commands that are printed there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.operating.daemon import labels, post, scores
from tests.replay.command import write
from tests.servers.evald import Evald
from tests.servers.programs import eventually

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
INTRODUCTION, *_SECTIONS = PAGE.split("\n## ")
RECIPES = dict(section.split("\n", 1) for section in _SECTIONS)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def block(text, language):
    return re.search(f"```{language}\n(.*?)```", text, re.S)[1]


def config_in(text):
    return YAML(typ="safe").load(block(text, "yaml"))


def follow(title, running):
    """Runs the recipe's commands, and returns what they print."""
    commands = block(RECIPES[title], "sh").replace("localhost:9853", running.address)
    script = f'evald() {{ "{sys.executable}" -m evald "$@"; }}\n{commands}'
    environment = os.environ | {"EVALD_PID": str(running.process.pid)}
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_undoing_a_bad_batch(tmp_path):
    wrong = labels(range(10), 0, time="2020-01-02T00:00:00Z")
    right = labels(range(6), 1, time="2020-01-01T00:00:00Z")
    write("wrong.csv", wrong)
    write("right.csv", right)

    def pairs_and_cost():
        scrape = running.scrape()
        return [scrape.value(name, window="all") for name in ("evald_pairs", "evald_cost")]

    with Evald(tmp_path, config_in(INTRODUCTION)) as running:
        post(running, "predictions", scores(range(10)), "fraud")
        post(running, "outcomes", wrong, "fraud")
        assert post(running, "outcomes", right, "fraud").json()["fates"] == {"stale": 6}
        eventually(lambda: pairs_and_cost() == [10, 10])
        follow("Undoing a bad batch", running)
        eventually(lambda: pairs_and_cost() == [6, 0])
