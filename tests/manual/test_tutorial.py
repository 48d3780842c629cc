"""The tutorial leads where it says, and the runbook's commands work on its monitor."""

import re

import pytest

from tests.alerts import promtool
from tests.manual.reader import DOCS, ROOT, Reader, code_blocks
from tests.servers.programs import eventually, http_client

pytestmark = pytest.mark.slow
ENTRIES = dict(
    re.findall(r"^### (\w+)\n(.*?)(?=^##|\Z)", (DOCS / "runbook.md").read_text(), re.M | re.S)
)


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """Yields the reader at the tutorial's end, and the healthy monitor's report and incidents."""
    clone = tmp_path_factory.mktemp("clone")
    (clone / "deploy").symlink_to(ROOT / "deploy")
    with Reader(clone / "tutorial") as reader:
        for printed in reader.steps("tutorial.md"):
            if "events were delivered" in printed:
                healthy = printed, reader.get("/v1/payments/incidents")["incidents"]
        yield reader, healthy


def prometheus_api(reader, path, **parameters):
    answer = http_client.get(f"{reader.prometheus.url}/api/v1/{path}", params=parameters)
    return answer.json()["data"] if answer.is_success else None


def test_the_healthy_monitor_takes_live_events_and_has_no_incident(followed):
    _, (printed, incidents) = followed
    assert printed.startswith("40 events were delivered\n")
    assert incidents == []


def test_the_cost_spike_names_the_broken_input_and_its_app(followed):
    reader, _ = followed
    incidents = {i["kind"]: i for i in reader.get("/v1/payments/incidents")["incidents"]}
    spike, change = incidents["cost_spike"], incidents["input_change"]
    assert spike["input_changes"] == [change["number"]]
    assert (spike["features"], spike["segment"]) == (["device_risk"], {"app": "android"})


def test_prometheus_raises_both_alerts(followed):
    def firing():
        alerts = (prometheus_api(followed[0], "alerts") or {}).get("alerts", [])
        return {alert["labels"]["alertname"] for alert in alerts if alert["state"] == "firing"}

    eventually(lambda: {"EvaldCostSpike", "EvaldInputChanged"} <= firing(), 90)


def test_each_entry_of_the_runbook_has_its_severity_and_something_to_copy():
    for group in promtool.read(promtool.RULES)["groups"]:
        for rule in (rule for rule in group["rules"] if "alert" in rule):
            entry = ENTRIES[rule["alert"]]
            assert entry.startswith(f"\n**{rule['labels']['severity'].title()}.**"), rule["alert"]
            assert re.search("^```(sh|promql)$", entry, re.M), rule["alert"]


@pytest.mark.parametrize(
    ("language", "text"), list(dict.fromkeys(code_blocks(DOCS / "runbook.md")))
)
def test_the_runbooks_commands_and_queries_work(followed, language, text):
    reader, _ = followed
    text = text.replace("MONITOR", "payments").replace("NUMBER", "1")
    if language == "promql":
        eventually(lambda: prometheus_api(reader, "query", query="up"))
        assert prometheus_api(reader, "query", query=text) is not None
    else:
        printed = reader.run(text)
        assert printed.strip() not in ("", "null")
        assert not printed.startswith('{"error"')
