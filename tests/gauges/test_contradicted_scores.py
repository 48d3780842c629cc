"""Scores that are misread give no figure, and scores that rules overrule still do."""

import numpy as np
import pytest

from tests.simulation.rig import Rig, outcome, prediction

FROM_SCORES = ["roc_auc", "log_loss", "predicted_cost", "best_threshold", "calibration_error"]
NAMED = {"classes": ["legit", "fraud"], "positive": "fraud"}


def binary(model, seed=0, count=300, labelled=True, **keys):
    rng, events = np.random.default_rng(seed), []
    for n, chance in enumerate(rng.beta(0.6, 1, count).tolist()):
        label = keys.get("classes", [0, 1])[int(rng.random() < chance)]
        events += [prediction(n, n, **model(chance, rng)), *[outcome(n, n, label)] * labelled]
    events.sort(key=lambda event: event.source)
    return Rig(windows=["all"], **keys).send(*events).restart().figures()


def reasons(figures):
    return figures.label_values("evald_scores_contradicted", "reason")


def winners_confidence(chance, _):
    return {"score": max(chance, 1 - chance), "predicted": int(chance >= 0.5)}


def of_the_other_class(chance, _):
    return {"score": 1 - chance, "predicted": int(chance >= 0.8)}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    ("model", "reason"), [(winners_confidence, "confidence"), (of_the_other_class, "inverted")]
)
def test_only_figures_from_the_scores_are_withheld(model, reason, labelled, seed):
    figures = binary(model, seed, labelled=labelled)
    assert reasons(figures) == {reason}
    assert [name for name in FROM_SCORES if figures.series(f"evald_{name}")] == []
    assert (figures("evald_accuracy") is not None) == labelled


def test_raw_scores_that_fall_with_the_risk():
    figures = binary(lambda p, _: {"score": -9 * p, "predicted": int(p > 0.5)}, score_type="raw")
    assert (reasons(figures), figures("evald_roc_auc")) == ({"inverted"}, None)


SOUND = {
    "overruled": lambda p, rng: {"score": p, "predicted": int((p > 0.5) != (rng.random() < 0.25))},
    "unrelated": lambda p, rng: {"score": p, "predicted": int(rng.random() < 0.3)},
    "prefiltered": lambda p, _: {"score": 0.5 + p / 2, "predicted": int(p > 0.8)},
    "constant": lambda p, _: {"score": 0.7, "predicted": int(p > 0.5)},
    "simply wrong": lambda p, _: {"score": 1 - p},
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("count", [30, 300])
@pytest.mark.parametrize("model", SOUND)
def test_scores_that_can_be_meant_so_are_judged(model, count, seed):
    figures = binary(SOUND[model], seed, count)
    assert (reasons(figures), figures("evald_roc_auc") is None) == (set(), False)


def test_a_list_in_sorted_order_gives_no_verdict_at_all():
    figures = binary(lambda p, _: {"score": None, "probabilities": [p, 1 - p]}, **NAMED)
    assert (reasons(figures), figures("evald_pairs")) == ({"class_order"}, 300)
    for name in ("accuracy", "confusion", "paid_cost", "predictions", *FROM_SCORES):
        assert not figures.series(f"evald_{name}")
    assert not reasons(binary(lambda p, _: {"score": None, "probabilities": [1 - p, p]}, **NAMED))


@pytest.mark.parametrize(
    ("order", "states_it", "expected"),
    [
        ([0, 1, 2], False, set()),
        ([0, 1, 2], True, set()),
        ([0, 2, 1], False, {"class_order"}),
        ([0, 2, 1], True, {"inverted"}),
    ],
)
def test_three_classes_of_which_two_change_places(order, states_it, expected):
    classes, rng, made, labels = ["clean", "spam", "hate"], np.random.default_rng(0), [], []
    for n, chances in enumerate(rng.dirichlet([0.9, 0.3, 0.2], 400)):
        stated = {"predicted": classes[chances.argmax()]} if states_it else {}
        made.append(prediction(n, n, None, probabilities=chances[order].tolist(), **stated))
        labels.append(outcome(n, n, rng.choice(classes, p=chances)))
    assert reasons(Rig(windows=["all"], classes=classes).send(*made, *labels).figures()) == expected


def test_the_default_threshold_is_shown_only_where_it_decides():
    stated, implied = prediction(0, "a", predicted=1), prediction(0, "b")
    assert Rig().send(stated).figures()("evald_threshold") is None
    assert Rig().send(stated, implied).figures()("evald_threshold") == 0.5
    assert Rig(threshold=0.2).send(stated).figures()("evald_threshold") == 0.2
