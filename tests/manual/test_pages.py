"""The manual's links lead somewhere, and what it names exists."""

import doctest
import re

import pytest
from ruamel.yaml import YAML

from evald.config.root import Config
from scripts.reference import declared_metrics
from tests.deploy.files import VERSION
from tests.manual.reader import DOCS, ROOT

PAGES = {path: path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))


def anchors(text):
    prose = re.sub(r"^ *```.*?^ *```", "", text, flags=re.M | re.S)
    titles = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_the_manual_names_only_metrics_that_exist():
    # A name that ends in an underscore is the start of a pattern.
    named = set(re.findall(r"\bevald_\w*[a-z0-9]\b", "".join(PAGES.values())))
    assert named == {metric.name for metric in declared_metrics()}


def test_the_contents_lead_to_every_page():
    linked = {DOCS / path for path in re.findall(r"\]\((.*?)\)", PAGES[DOCS / "README.md"])}
    assert linked == set(DOCS.rglob("*.md")) - {DOCS / "README.md"}


@each_page
def test_links_lead_somewhere_and_whole_configs_load(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(PAGES[target]), f"{path}#{anchor}"
    for block in re.findall(r"```yaml\n([^`]*)```", PAGES[page]):
        if "monitors" in (config := YAML(typ="safe").load(block)):
            Config.model_validate(config)


def test_the_examples_of_the_library_run():
    failed, tried = doctest.testfile(str(DOCS / "reference/library.md"), module_relative=False)
    assert (failed, tried > 0) == (0, True)


def test_the_package_has_the_newest_version_in_the_changelog():
    assert re.search(r"^## (.*)", PAGES[ROOT / "CHANGELOG.md"], re.M)[1] == VERSION


@each_page
def test_no_shell_output_is_pasted_outside_a_code_block(page):
    prose = re.sub(r"^ *```.*?^ *```", "", PAGES[page], flags=re.M | re.S)
    shell_output = [
        r"^(?:Terminated|Killed|Aborted!?|Segmentation fault.*|KeyboardInterrupt)$",
        r"^(?:real|user|sys)\s+\d+m[\d.]+s$",
        r"^Traceback \(most recent call last\)",
        r"^\S+: .*(?:command not found|No such file or directory)$",
        r"\x1b\[",
    ]
    assert re.findall("|".join(shell_output), prose, re.M) == []


def test_the_contributors_map_names_every_package_and_only_files_that_exist():
    source = ROOT / "daemon" / "evald"
    the_map = PAGES[DOCS / "internals/architecture.md"]
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", the_map)) - {"metrics_core/", "daemon/"}
    assert [path for path in named if not (source / path).exists()] == []
    assert {f"{path.parent.name}/" for path in source.glob("*/__init__.py")} <= named
