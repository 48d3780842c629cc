"""A source's settings are validated, and a mistake is named."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from pydantic import ValidationError

from tests.decode.decoding import monitor, schema_registry

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/reference/config.schema.json").read_text())
EVERYTHING = {
    "topic": ["a", "b"],
    "file": "scores.csv",
    "where": {"kind": "score", "live": [True, None], "$headers.team": {"not": "test"}},
    "rows": ["items", {"path": "batch.json()", "when": {"v": 2}}],
    "fields": {
        "id": {"path": "$key", "numbered": True},
        "probabilities": {"0": "p[0]", "1": ["p[1]", "q"]},
        "version": ["model", {"value": 3}],
        "weight": None,
    },
    "label_map": {"bad": 1, "open": None},
    "time_format": "%d/%m/%Y",
    "time_zone": "Europe/Berlin",
}


def test_the_published_json_schema_accepts_a_source_that_evald_accepts():
    assert monitor(predictions=EVERYTHING).predictions.topic == ["a", "b"]
    validator = Draft202012Validator({"$ref": "#/$defs/Source", "$defs": SCHEMA["$defs"]})
    validator.validate(EVERYTHING)
    assert not validator.is_valid({"fields": {"id": 5}})


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"topic": "a", "http": True}, "not both"),
        ({"topic": ["a", "a"]}, "twice"),
        ({"topic": "a, b"}, "pattern"),
        ({"fields": {"scroe": "p"}}, "'scroe', which is not one of id, time, score"),
        ({"fields": {"withdrawn": "p"}}, "'withdrawn'"),
        ({"fields": {"score": "a[0"}}, "is not a path"),
        ({"fields": {"score": ".pred_1"}}, '[".pred_1"]'),
        ({"fields": {"score": "$header.p"}}, "$headers"),
        ({"fields": {"score": "a.jsno()"}}, "not one of json()"),
        ({"fields": {"score": {"header": "p"}}}, "header"),
        ({"fields": {"score": {"a": "p", "b": "q"}}}, "takes a path"),
        ({"fields": {"score": {"path": "p", "value": 1}}}, "either `path` or `value`"),
        ({"fields": {"score": []}}, "at least 1"),
        ({"fields": {"probabilities": {0: "p", 2: "q"}}}, "one path for each of 0, 1"),
        ({"where": {"a..b": 1}}, "is not a path"),
        ({"where": {"a": []}}, "at least 1"),
        ({"label_map": {"bad": "fraud"}}, "'fraud', which is not one of 0, 1"),
        ({"label_map": {"bad": 1, "BAD": 0}}, "two spellings"),
        ({"time_format": "DD-MM-YYYY"}, "strptime"),
        ({"time_format": "%d/%m"}, "whole date"),
        ({"time_format": "%Y-%m %H:%M"}, "whole date"),
        ({"time_format": "%Y-%m-%d %H:%m"}, "strptime"),
        ({"time_format": "%Y-%m-%d %Z"}, "time_zone"),
        ({"time_zone": "Berlin"}, "time_zone"),
    ],
)
def test_a_mistake_is_named(source, words):
    with pytest.raises(ValidationError) as caught:
        monitor(predictions=source)
    assert words in str(caught.value)


def test_a_slice_is_a_field_of_predictions_only():
    source = {"fields": {"country": "geo.country"}}
    assert "country" in monitor(predictions=source, slices=["country"]).predictions.fields
    with pytest.raises(ValidationError, match="'country'"):
        monitor(outcomes=source, slices=["country"])


def test_a_format_must_have_the_stream():
    with pytest.raises(ValidationError, match="kserve` has no outcomes"):
        monitor(outcomes={"format": "kserve"})


def test_a_score_is_for_two_classes():
    with pytest.raises(ValidationError, match="list `probabilities`"):
        monitor(classes=["a", "b", "c"], predictions={"fields": {"score": "p"}})


@pytest.mark.parametrize(
    "config",
    [
        {"url": "http://evald:hunter2@registry.example.com"},
        {"url": "http://registry.example.com", "password": "hunter2"},
        {"url": "registry:8081", "username": "evald", "password": "hunter2"},
    ],
)
def test_a_mistake_in_the_registry_shows_no_secret(config):
    with pytest.raises(ValidationError) as caught:
        schema_registry(config)
    assert "hunter2" not in str(caught.value)
