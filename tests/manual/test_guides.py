"""Follows each guide, with the config and the commands that are printed in it."""

import csv
import json
import random
import re
import shutil
import time
from pathlib import Path

import pytest

from tests.manual.reader import DOCS, ROOT, Reader, code_blocks
from tests.operating.daemon import labels, post, scores
from tests.replay.command import write
from tests.servers.programs import eventually

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

MARCH = 1_740_787_200
# These need Docker, Kubernetes, systemd or PostgreSQL. tests/deploy and tests/sdk cover them.
TESTED_ELSEWHERE = {"deploy.md", "postgres.md"}


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path) as reader:
        yield reader


def seed(reader, *ages_days):
    """Follows the guide to seeding, with ten predictions of each age. Four have a wrong label."""
    predictions, outcomes = [], []
    for days in ages_days:
        ids, then = [f"{days}-{n}" for n in range(10)], int(time.time()) - days * 86400
        predictions += scores(ids, time=then, version="v1")
        outcomes += labels(ids[:4], 0, time=then + 60)
    Path("history").mkdir()
    write("history/scores.csv", predictions)
    write("history/labels.csv", outcomes)
    return reader.follow("guides/seed.md")


def payments():
    """Returns the id, score and true class of 1,000 payments, and their cost in the guides."""
    rng = random.Random(0)
    scored = [(f"t-{n}", round(rng.random() ** 3, 3)) for n in range(1000)]
    rows = [(id, score, "fraud" if rng.random() < score else "legit") for id, score in scored]
    costs = {(True, "legit"): 5, (False, "fraud"): 15 + 100}
    return rows, sum(costs.get((score >= 0.5, label), 0) for _, score, label in rows)


def test_every_guide_that_has_commands_is_followed():
    followed = set(re.findall(r'"guides/([\w-]+\.md)"', Path(__file__).read_text()))
    guides = (DOCS / "guides").iterdir()
    with_commands = {page.name for page in guides if "sh" in dict(code_blocks(page))}
    assert with_commands == followed | TESTED_ELSEWHERE


def test_two_files(reader):
    rows, cost = payments()
    common = {"amount": 100, "country": "BR"}
    predictions = [
        {"txn_id": id, "scored_at": MARCH + 1000 * n, "p_fraud": score, **common}
        for n, (id, score, _) in enumerate(rows)
    ]
    outcomes = [{"txn_id": id, "decided_at": MARCH + 10**6, "verdict": v} for id, _, v in rows]
    write("scores.csv", predictions)
    write("labels.csv", outcomes)
    assert f"{cost:,}" in reader.follow("guides/files.md")
    weeks = csv.DictReader(Path("weeks.csv").read_text("utf-8-sig").splitlines())
    assert sum(float(week["cost"] or 0) for week in weeks) == cost
    assert Path("report.html").read_text().startswith("<!doctype html>")


def test_two_topics(kafka, tmp_path):
    rows, cost = payments()
    topics = {name: kafka.create_topic(partitions=2) for name in ("scores", "verdicts")}
    predictions = [
        {"txn": id, "model": "v7", "result": {"p": p}, "amount": 100} for id, p, _ in rows
    ]
    kafka.produce(topics["scores"], predictions)
    kafka.produce(topics["verdicts"], [{"txn": id, "verdict": label} for id, _, label in rows])
    with Reader(tmp_path, kafka) as reader:
        reader.replacements |= topics
        assert 'evald_source_up{monitor="fraud"} 1' in reader.follow("guides/kafka.md")
        eventually(lambda: reader.scrape().value("evald_cost", window="24h") == cost)


def test_a_cluster_adopts_a_single_daemons_state(kafka, tmp_path):
    topics = {name: kafka.create_topic() for name in ("scores", "labels")}
    kafka.produce(topics["scores"], scores(range(5)))
    kafka.produce(topics["labels"], labels(range(3)))
    [config] = [text for kind, text in code_blocks(DOCS / "guides/cluster.md") if kind == "yaml"]
    with Reader(tmp_path, kafka) as reader:
        reader.replacements |= topics
        reader.save("evald.yaml", config.replace("cluster:\n  shards: 1\n", ""))
        reader.run("evald run evald.yaml")
        eventually(lambda: reader.scrape().value("evald_pairs", window="24h") == 3)
        reader.stop_evald()
        assert 'evald_task_up{monitor="fraud"' in reader.follow("guides/cluster.md")
        eventually(lambda: reader.scrape().value("evald_pairs", window="24h") == 3)


def test_sending_events(reader):
    write("chargebacks.csv", labels([2]))
    assert "1 paired" in reader.follow("guides/send-events.md")
    report = reader.get("/v1/fraud/report")
    assert (report["pairs"], report["cost"]) == (2, 1)


def test_seeding(reader):
    assert "v1" in seed(reader, 60, 20, 2)
    pairs = [reader.scrape().value("evald_pairs", window=w) or 0 for w in ("1h", "7d", "all")]
    assert pairs == [0, 4, 12]
    tonight = post(reader.evald, "outcomes", labels(["20-9", "60-9"]), "fraud")
    assert tonight.json()["fates"] == {"paired": 1, "waiting": 1}


def test_a_multi_label_model(reader):
    assert "nsfw" in reader.follow("guides/multi-label.md")
    assert reader.get("/v1/posts/report")["cost"] == pytest.approx(1.12)


def test_a_rollout(reader):
    start, versions = int(time.time()) - 3 * 86400, {"v1": 0.9, "v2": 0.1}
    Path("history").mkdir()
    past = [
        {"id": n, "time": start + 600 * n, "version": name, "score": score, "shadow": name == "v2"}
        for n in range(400)
        for name, score in versions.items()
    ]
    write("history/scores.csv", past)
    outcomes = [{"id": n, "time": start + 600 * n + 60, "label": n % 5 == 0} for n in range(400)]
    write("history/labels.csv", outcomes)
    write("candidate.csv", scores(["new"], version="v2", shadow=True))
    reader.follow("guides/seed.md")
    printed = reader.follow("guides/rollout.md")
    assert "v2 (shadow)" in printed
    assert re.search(r'^evald_version_verdict{.*version="v2".* -1', printed, re.M)
    assert reader.get("/v1/fraud/report")["cost"] == 320


def test_the_gate(reader):
    rows = [
        {"id": n, "version": version, "score": score, "label": n % 2}
        for n in range(1000)
        for version, score in [("old", 0.9), ("new", 0.9 * (n % 2))]
    ]
    write("scored.csv", rows)
    assert reader.follow("guides/gate.md").startswith("pass: new costs 0.5 less")


def test_month_end(reader):
    write("late.csv", labels(["2-8", "2-9"], 0))
    seed(reader, 70, 2)
    reader.follow("guides/month-end.md")
    months = csv.DictReader(Path("months.csv").read_text("utf-8-sig").splitlines())
    assert [cost for month in months if (cost := float(month["cost"] or 0))] == [4, 6]


def test_undoing_a_wrong_batch(reader):
    seed(reader, 2)
    ids = [f"new-{n}" for n in range(10)]
    write("wrong.csv", wrong := labels(ids, 0, time="2020-01-02T00:00:00Z"))
    write("right.csv", right := labels(ids[:6], 1, time="2020-01-01T00:00:00Z"))
    post(reader.evald, "predictions", scores(ids), "fraud")
    post(reader.evald, "outcomes", wrong, "fraud")
    assert post(reader.evald, "outcomes", right, "fraud").json()["fates"] == {"stale": 6}
    reader.follow("guides/undo-labels.md")
    report = reader.get("/v1/fraud/report")
    assert (report["pairs"], report["cost"]) == (4 + 6, 4)


def test_planned_changes(reader):
    seed(reader, 2)
    reload, list_annotations = (t for k, t in code_blocks(DOCS / "guides/planned-changes.md")[1:])
    assert next(reader.steps("guides/planned-changes.md")) == ""
    eventually(lambda: "the config was reloaded" in reader.evald.log)
    assert reload.startswith("systemctl reload")
    listed = json.loads(reader.run(list_annotations))
    assert [annotation["effect"] for annotation in listed] == ["exclude", "accept", None]


def test_the_configs_of_prometheus_and_alertmanager(reader):
    shutil.copytree(ROOT / "deploy/prometheus", ".", dirs_exist_ok=True)
    printed = reader.follow("guides/alerting.md")
    assert re.search(r"SUCCESS: \d+ rules found", printed)
    assert "2 receivers" in printed


def test_a_backup_is_restored(reader):
    seed(reader, 2)
    steps = reader.steps("guides/backup.md")
    next(steps)
    post(reader.evald, "outcomes", labels(["2-9"]), "fraud")
    assert reader.get("/v1/fraud/report")["pairs"] == 5
    list(steps)
    reader.run("evald run evald.yaml")
    assert reader.get("/v1/fraud/report")["pairs"] == 4


def test_upgrading(reader):
    seed(reader, 2)
    assert "ready\n" in reader.follow("guides/upgrade.md")
    assert any(Path("before-upgrade/db").iterdir())


def test_erasing_an_id(reader):
    seed(reader, 2)
    post(reader.evald, "predictions", scores(["order-1041"]), "fraud")
    printed = reader.follow("guides/erase-an-id.md")
    assert "The id was erased" in printed
    assert printed.endswith('{"found":false}')


def test_the_readmes_example(reader):
    assert re.search(r"\b135\b", reader.follow("../README.md"))
