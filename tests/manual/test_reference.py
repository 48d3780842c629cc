"""The generated parts of the reference are current, and leave nothing out."""

import re

from evald.config.json_schema import config_schema
from scripts.reference import GENERATED, REFERENCE, current_files, declared_metrics


def test_the_reference_is_current():
    stale = [path.name for path, text in current_files().items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make reference`"


def test_every_metric_is_listed_once_with_a_unit_and_a_sentence():
    page, metrics = (REFERENCE / "metrics.md").read_text("utf-8"), declared_metrics()
    assert re.findall(r"^\| `(evald_\w+)` \|", page, re.M) == [metric.name for metric in metrics]
    assert [metric.name for metric in metrics if not (metric.unit and metric.help[-1] == ".")] == []


def test_every_section_of_the_config_is_listed():
    blocks = GENERATED.findall((REFERENCE / "config.md").read_text("utf-8"))
    listed = {request.removeprefix("config ") for _, request, _ in blocks}
    # `Not` is a condition's `{not: ...}`, which the page on fields explains.
    assert listed == {"Config", *config_schema()["$defs"]} - {"Not"}


def test_no_generated_row_lacks_its_description():
    tables = [
        m[0] for p in REFERENCE.glob("*.md") for m in GENERATED.finditer(p.read_text("utf-8"))
    ]
    assert re.findall(r"^.*\|  \|$", "\n".join(tables), re.M) == []
