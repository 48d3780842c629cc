"""Tests that in a backlog, the requests of one view of the page are answered in one turn."""

import threading
from types import SimpleNamespace

import pytest

from evald.service import queries
from evald.service.queries import Queries

STATE = SimpleNamespace(monitor="settings"), None


@pytest.mark.parametrize("is_patient", [True, False])
def test_only_a_patient_turn_answers_a_query_that_follows_its_last_answer(is_patient, monkeypatch):
    monkeypatch.setattr(queries, "_FOLLOW_UP_SECONDS", 1)
    queue, follow_ups, prepared = Queries(lambda: None), [], []
    first = queue.ask("a", lambda _: ["summary"])

    def follow_up():
        first.result()
        follow_ups.append(queue.ask("b", lambda _: ["chart"]))

    client = threading.Thread(target=follow_up)
    client.start()
    queue.take_turn(lambda _: STATE, prepared.append, is_patient)
    client.join()
    assert follow_ups[0].done() == is_patient
    assert prepared == ([{"a"}, {"b"}] if is_patient else [{"a"}])
