"""The published JSON Schema."""

import json
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.replay.command import evald

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs/reference/config.schema.json").read_text())
CONFIGS = [*ROOT.glob("deploy/*/evald.yaml"), ROOT / "daemon/evald/demo/monitors.yaml"]


def test_the_file_is_what_the_command_prints():
    assert json.loads(evald("schema").stdout) == SCHEMA


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.parent.name)
def test_the_schema_accepts_the_shipped_configs_and_refuses_a_misspelled_key(path):
    config = YAML(typ="safe").load(path)
    jsonschema.validate(config, SCHEMA)
    next(iter(config["monitors"].values()))["widnows"] = ["5m"]
    with pytest.raises(jsonschema.ValidationError, match="widnows"):
        jsonschema.validate(config, SCHEMA)
