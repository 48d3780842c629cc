"""Models that give only the winning class, and how sure they are of it."""

import numpy as np
import pytest
from pydantic import ValidationError

from tests.decode.decoding import accepted, monitor, predictions, records, rejected, scrape
from tests.decode.test_presets import CASES, assert_whole, labels

SOURCE = {"fields": {"predicted": "label", "confidence": "score"}}


def test_it_gives_the_figures_of_the_positive_classes_score():
    winners = [
        {"id": n, "label": int(p > 0.5), "score": max(p, 1 - p)} for n, (_, p) in enumerate(CASES)
    ]
    assert_whole(scrape({"predictions": SOURCE}, records(*winners), labels()))


@pytest.mark.parametrize(("positive", "score"), [("ham", 0.9), ("spam", 0.1)])
def test_the_score_is_the_positive_classes(positive, score):
    config = {"classes": ["spam", "ham"], "positive": positive, "source": SOURCE}
    event = accepted(predictions({"id": 1, "label": "ham", "score": 0.9}, **config))
    assert (event["scores"], event["decision"]) == ([score], 1)
    assert (event["implied"], event["positional"]) == (False, False)


def test_it_needs_the_class_that_it_is_of():
    assert "of no class" in rejected(predictions({"id": 1, "score": 0.9}, source=SOURCE)).cause


@pytest.mark.parametrize("config", [{"classes": [0, 1, 2]}, {"decisions": [2]}])
def test_where_it_settles_no_score_the_decision_still_counts(config):
    event = accepted(predictions({"id": 1, "label": 2, "score": 0.9}, source=SOURCE, **config))
    assert (event["decision"], np.isnan(event["scores"]).all()) == (2, True)


def test_it_is_read_only_where_it_is_listed_and_is_no_slice():
    message = {"id": 1, "score": 0.25, "confidence": "high"}
    assert accepted(predictions(message))["scores"] == [0.25]
    source = {"fields": {"confidence": "confidence", "score": "score"}}
    assert accepted(predictions(message, source=source, slices=["confidence"]))["scores"] == [0.25]


def test_the_models_label_is_not_also_read_as_the_truth():
    events = predictions({"label": 1, "score": 0.9}, source=SOURCE, outcomes=[])
    assert (len(events.predictions), len(events.outcomes)) == (1, 0)


def test_it_cannot_stand_beside_a_score():
    with pytest.raises(ValidationError, match="list one"):
        monitor(predictions={"fields": {"confidence": "a", "score": "b"}})
