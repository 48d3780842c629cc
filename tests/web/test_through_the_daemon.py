"""HTTP input as users meet it: `evald run` in a process of its own."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.servers.evald import Evald
from tests.servers.programs import eventually, require
from tests.web.rig import MONITOR, OUTCOMES, PREDICTIONS

BATCHES, BATCH = 30, 50


def evald_with(folder, **monitor):
    return Evald(folder, {"monitors": {"m": MONITOR | {"windows": ["all"]} | monitor}})


def requests():
    """In each batch of ids, every fifth is a miss and the rest are true negatives."""
    for first in range(0, BATCHES * BATCH, BATCH):
        ids = range(first, first + BATCH)
        yield PREDICTIONS, [{"id": number, "score": 0.1} for number in ids]
        yield OUTCOMES, [{"id": number, "label": int(number % 5 == 0)} for number in ids]


def test_what_was_acknowledged_survives_kill_9_and_resending_counts_nothing_twice(tmp_path):
    def send(path, events):
        return client.post(path, json=events).json()["accepted"]

    batches = list(requests())
    with evald_with(tmp_path) as evald, httpx.Client(base_url=evald.url, timeout=30) as client:
        for acknowledged in (8, 30):
            assert all(send(*batch) == BATCH for batch in batches[:acknowledged])
            with ThreadPoolExecutor(1) as sender:
                sender.submit(send, *batches[acknowledged])  # its fate is unknown to the client
                evald.kill()
            evald.start()
            assert evald.scrape().value("evald_pairs") == acknowledged // 2 * BATCH

        assert all(send(*batch) == BATCH for batch in batches)
        assert evald.stop() == 0
        scrape = evald.start().scrape()
    assert scrape.value("evald_pairs") == BATCHES * BATCH
    assert scrape.value("evald_confusion", actual=1, predicted=0) == BATCHES * BATCH / 5
    assert scrape.value("evald_events_total", stream="outcomes", fate="duplicate") == 19 * BATCH


def test_plain_curl_and_the_cloud_events_of_kserve_get_through(tmp_path):
    outcomes = tmp_path / "outcomes.jsonl"
    outcomes.write_text('{"id": "a", "label": 1}\n{"id": "b", "label": 0}\n')
    with evald_with(tmp_path, predictions={"http": True, "format": "kserve"}) as evald:
        headers = {"Ce-Type": "org.kubeflow.serving.inference.response", "Ce-Specversion": "1.0"}
        for name in "ab":
            body = {"predictions": [[0.2, 0.8]]}
            answer = httpx.post(
                evald.url + PREDICTIONS, json=body, headers=headers | {"Ce-Id": name}
            )
            assert answer.json()["accepted"] == 1, answer.text
        curl = [require("curl"), "-sS", "-d", f"@{outcomes}", evald.url + OUTCOMES]
        assert json.loads(subprocess.check_output(curl))["accepted"] == 2
        eventually(lambda: evald.scrape().value("evald_precision", class_=1) == 0.5)
