"""The `evald` command, run in this process on files in the working folder."""

import csv
import json
from pathlib import Path

from click.testing import CliRunner

from evald.cli import main
from tests.servers.evald import parse_scrape


def evald(*arguments, exits=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result


def write(name, rows):
    """As JSON Lines, or as CSV if the name says so."""
    with Path(name).open("w", newline="") as file:
        if name.endswith(".csv"):
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return name


def configure(predictions, outcomes=None, suffix="jsonl", fields=None, **monitor):
    monitor["predictions"] = {"file": write(f"predictions.{suffix}", predictions)}
    if fields:
        monitor["predictions"]["fields"] = fields
    if outcomes is not None:
        monitor["outcomes"] = {"file": write(f"outcomes.{suffix}", outcomes)}
    Path("evald.yaml").write_text(json.dumps({"monitors": {"m": monitor}}))
    return "evald.yaml"


def replayed(config, *arguments):
    return parse_scrape(evald("replay", config, "--format", "prometheus", *arguments).stdout)


def words(text):
    """So that a test does not depend on where lines wrap or columns align."""
    return " ".join(text.split())
