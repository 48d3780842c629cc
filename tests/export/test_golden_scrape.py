"""The scrape is an API. After a change that is meant, rewrite the file and read its diff:

UPDATE_GOLDEN=1 pytest tests/export/test_golden_scrape.py
"""

import os
import subprocess
from pathlib import Path

import pytest

from evald.export.prometheus import render
from tests.export.traffic import END, FRAUD, MODERATION, evaluate, fraud_events, moderation_events
from tests.servers.evald import parse_scrape
from tests.servers.programs import require

GOLDEN = Path(__file__).with_name("golden.prom")


def scrape_of(monitors):
    _, snapshot, _ = evaluate(monitors)
    text = render(snapshot)
    subprocess.run([require("promtool"), "check", "metrics"], input=text, check=True)
    # The export would hide a series given twice, and promtool would not mind one.
    samples = [sample for monitor in snapshot.monitors for sample in monitor.samples]
    assert len(parse_scrape(text).samples) == len(samples)
    return text.decode()


def split(text):
    """The comments, and the value of each series."""
    lines = text.splitlines()
    series = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    comments = [line for line in lines if line.startswith("#")]
    return comments, {name: float(value) for name, _, value in series}


def test_the_scrape_of_fixed_events_is_the_golden_one():
    text = scrape_of(
        {
            "fraud": (FRAUD | {"windows": ["1h"]}, fraud_events()),
            "moderation": (MODERATION, moderation_events()),
        }
    )
    if os.environ.get("UPDATE_GOLDEN") == "1":
        GOLDEN.write_text(text, encoding="utf-8")
    comments, values = split(text)
    golden_comments, golden_values = split(GOLDEN.read_text(encoding="utf-8"))
    assert comments == golden_comments
    assert values.keys() == golden_values.keys()
    # The last digits of a sum depend on the processor.
    assert values == pytest.approx(golden_values, rel=1e-9, abs=1e-12)


def test_awkward_text_in_events_leaves_the_scrape_valid():
    words = [
        'a"b',
        "a\\",
        'x"} 1\n# TYPE evald_pairs counter',
        "\ud800",
        "\0",
        "🙂",
        "",
        "v" * 10_000,
    ]
    predictions = [
        {"id": number, "time": END, "score": 0.1, "version": word, "country": word}
        for number, word in enumerate(words)
    ]
    outcomes = [{"id": number, "time": END, "label": 1} for number in range(len(words))]
    monitor = {"predictions": {"http": True}, "outcomes": {"http": True}, "slices": ["country"]}
    scrape = parse_scrape(scrape_of({"m": (monitor, (predictions, outcomes))}))
    pairs = scrape.series("evald_pairs", window="5m")
    assert {'a"b', "a\\", "🙂"} <= {sample.labels["version"] for sample in pairs}
    rejected = scrape.series("evald_rejected_events_total", stream="predictions")
    assert sum(sample.value for sample in pairs + rejected) == len(words)
    assert max(map(len, scrape.text.splitlines())) < 1000
