"""Replays a config from the docs on simulated events."""

import json
import re
from pathlib import Path

from ruamel.yaml import YAML

from tests.replay.command import replayed, write

START, HOUR, DAY = 1_700_006_400, 3600, 86_400
_PAGE = Path(__file__).parents[2] / "docs/guides/late-labels.md"


def documented(name):
    """Returns the monitor of this name in docs/guides/late-labels.md."""
    [text] = re.findall(rf"```yaml\n(monitors:\n  {name}:[^`]*)```", _PAGE.read_text("utf-8"))
    return YAML(typ="safe").load(text)["monitors"][name]


def records(wanted=slice(None), **columns):
    """Turns the wanted rows of some arrays into dicts."""
    listed = [column[wanted].tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*listed, strict=True)]


def replay(folder, monitor, predictions, *outcomes):
    (config := folder / "evald.yaml").write_text(json.dumps({"monitors": {"m": monitor}}))
    files = [f"--predictions={write(f'{folder}/predictions', predictions)}"]
    files += [f"--outcomes={write(f'{folder}/{n}', rows)}" for n, rows in enumerate(outcomes)]
    return replayed(config, *files)
