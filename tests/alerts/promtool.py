"""Running the shipped rules through promtool."""

import json
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from tests.servers.programs import require

DEPLOY = Path(__file__).resolve().parents[2] / "deploy" / "prometheus"
RULES = DEPLOY / "rules.yml"


def read(path):
    return YAML(typ="safe").load(path)


def run_tests(path):
    command = [require("promtool"), "test", "rules", str(path)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def write(path, document):
    path.write_text(json.dumps(document))
    return path
