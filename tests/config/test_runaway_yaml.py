"""YAML that is small on disk and endless once loaded."""

import subprocess
import sys

import pytest

from evald import limits
from evald.config.load import load_config

MEMORY_BYTES = 512 * 2**20
LOAD_UNDER_A_CAP = f"""
import resource, sys
from pathlib import Path
from evald.config.load import load_config
from evald.errors import EvaldError

resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_BYTES}, {MEMORY_BYTES}))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))  # only so that a failure ends
try:
    load_config(Path(sys.argv[1]))
except EvaldError as error:
    print(error)
"""


def refusal(path):
    command = [sys.executable, "-c", LOAD_UNDER_A_CAP, path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout


def chain(first, template, links):
    """Each line repeats the one before it wherever the template has `@`."""
    lines = [f"a{n + 1}: &a{n + 1} " + template.replace("@", f"*a{n}") for n in range(links)]
    return "\n".join([f"a0: &a0 {first}", *lines])


TEN = "[" + ", ".join("@" * 10) + "]"
DEEP = "nests more than 50 levels deep"
LARGE = "grows past 1,500,000 values"
ENDLESS = "the alias *a is inside what it refers to"
CASES = {
    "brackets": ("monitors: " + "[" * 100_000, f"line 1: the config {DEEP}"),
    "blocks": ("".join(" " * n + "a:\n" for n in range(1000)), f"line 51: the config {DEEP}"),
    "deep by aliases": (chain("x", "[@]", 2000), f"line 51: the config {DEEP}"),
    "map in itself": ("monitors: &a\n  m: *a", f"line 2: {ENDLESS}"),
    "list in itself": ("monitors: &a [[*a]]", f"line 1: {ENDLESS}"),
    "merge of itself": ("monitors: &a {<<: *a}", f"line 1: {ENDLESS}"),
    "anchor used again": ("a: &a x\nb: &a [*a]", f"line 2: {ENDLESS}"),
    "alias bomb": (chain("x", TEN, 12), f"line 8: the config {LARGE}"),
    "bomb of nothing": (chain("[]", TEN, 12), f"line 8: the config {LARGE}"),
    "merge bomb": (chain("{k: x}", f"{{<<: {TEN}}}", 12), f"line 7: the config {LARGE}"),
    "long text": (chain("$${A}" * 20_000, TEN, 5), f"line 5: the config {LARGE}"),
}


@pytest.mark.parametrize(("text", "words"), CASES.values(), ids=CASES)
def test_it_is_refused_by_line(tmp_path, text, words):
    (tmp_path / "evald.yaml").write_text(text)
    assert words in refusal(tmp_path / "evald.yaml")


def test_a_huge_file_is_not_read_whole(tmp_path):
    with (tmp_path / "evald.yaml").open("wb") as file:
        file.truncate(2 * MEMORY_BYTES)
    assert "is longer than 4,194,304 bytes" in refusal(tmp_path / "evald.yaml")


def test_a_mistake_that_aliases_multiply_fits_on_a_screen(tmp_path):
    (tmp_path / "evald.yaml").write_text(
        "monitors:\n  m: &m {predictions: {}, cost: [&c {actual: 0, predicted: 1, typo: 1}"
        + ", *c" * 599
        + "]}\n"
        + "".join(f"  m{n}: *m\n" for n in range(99))
    )
    lines = refusal(tmp_path / "evald.yaml").splitlines()
    assert lines[1] == "  monitors.m.cost.0.typo: unknown key"
    assert lines[21:] == ["  and 59,980 more"]


def test_every_monitor_may_share_a_full_table_of_costs(tmp_path):
    cells = [{"actual": a, "predicted": p, "fixed": a + p} for a in range(20) for p in range(20)]
    (tmp_path / "evald.yaml").write_text(
        f"monitors:\n  m: &m {{predictions: {{}}, classes: {list(range(20))}, cost: {cells}}}\n"
        + "".join(f"  m{n}: {{<<: *m, wait: 1h}}\n" for n in range(1, limits.MONITORS))
    )
    assert load_config(tmp_path / "evald.yaml").monitors["m99"].listed_costs[3, 19].fixed == 22
