"""The golden scrape is right, not just unchanged: its figures, worked out without evald."""

from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sk

from tests.export.traffic import END, MODERATION, fraud_events, moderation_events
from tests.servers.evald import parse_scrape

GOLDEN = parse_scrape(Path(__file__).with_name("golden.prom").read_text(encoding="utf-8"))
START = END // 60 * 60 - 59 * 60  # of the window 1h: the clock's minute and the 59 before it
WAIT_SECONDS = 300


def assert_golden(expected, **labels):
    found = {name: GOLDEN.value(f"evald_{name}", **labels) for name in expected}
    assert found == pytest.approx(expected, rel=1e-9)


def columns(events, **defaults):
    return (
        np.array([event.get(key, absent) for event in events]) for key, absent in defaults.items()
    )


def settled_payments(version):
    """Judged at their deadline, once the clock has passed it. A blocked one has no truth."""
    predictions, outcomes = fraud_events()
    reported = {outcome["id"] for outcome in outcomes}
    settled = [p for p in predictions if START <= p["time"] + WAIT_SECONDS < END]
    blocked = {
        p["id"] for p in settled if p["score"] >= 0.5 and not {"shadow", "holdout"} & p.keys()
    }
    own = [p | {"fraud": p["id"] in reported} for p in settled if p["version"] == version]
    return [p for p in own if p["id"] not in blocked], sum(p["id"] in blocked for p in own)


def prices(truth, decided, amount):
    return np.select([truth & ~decided, ~truth & decided], [15 + amount, 5])


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_fraud(version):
    pairs, censored = settled_payments(version)
    truth, score, weight, amount, country = columns(
        pairs, fraud=None, score=None, weight=1, amount=None, country=None
    )
    decided, weighted = score >= 0.5, {"sample_weight": weight}
    paid = prices(truth, decided, amount)
    constants = [prices(truth, np.full(len(truth), always), amount) for always in (False, True)]
    by_class = [np.average(paid, weights=weight * side) for side in (~truth, truth)]
    place = {"monitor": "fraud", "version": version}
    overall = {
        "pairs": len(pairs),
        "effective_pairs": weight.sum() ** 2 / (weight**2).sum(),
        "cost": paid @ weight,
        "expected_cost": np.average(paid, weights=weight),
        "baseline_cost": min(np.average(each, weights=weight) for each in constants),
        "prior_expected_cost": np.dot([0.95, 0.05], by_class),
        "accuracy": sk.accuracy_score(truth, decided, **weighted),
        "mcc": sk.matthews_corrcoef(truth, decided, **weighted),
        "brier_score": sk.brier_score_loss(truth, score, **weighted),
        "log_loss": sk.log_loss(truth, score, **weighted),
    }
    of_fraud = {
        "precision": sk.precision_score(truth, decided, **weighted),
        "recall": sk.recall_score(truth, decided, **weighted),
        "roc_auc": sk.roc_auc_score(truth, score, **weighted),
        "average_precision": sk.average_precision_score(truth, score, **weighted),
    }
    assert_golden(overall, **place)
    assert_golden(of_fraud, class_="fraud", **place)
    assert sum(sample.value for sample in GOLDEN.series("evald_censored", **place)) == censored
    for name in set(country):
        assert_golden({"slice_cost": paid * (country == name) @ weight}, value=name, **place)
    at_a_tenth = np.average(prices(truth, score >= 0.1, amount), weights=weight)
    assert_golden({"threshold_cost": at_a_tenth}, threshold=0.1, **place)


def test_the_canary_against_the_champion():
    """Minute by minute, with Mantel and Haenszel's weights."""
    means, sizes = [], []
    for version in ("v2", "v1"):
        pairs, _ = settled_payments(version)
        truth, score, weight, amount, time = columns(
            pairs, fraud=None, score=None, weight=1, amount=None, time=None
        )
        minute = (time + WAIT_SECONDS - START) // 60
        sizes.append(np.bincount(minute, weight))
        means.append(np.bincount(minute, weight * prices(truth, score >= 0.5, amount)) / sizes[-1])
    difference = np.average(means[0] - means[1], weights=sizes[0] * sizes[1] / sum(sizes))
    labels = {"version": "v2", "champion": "v1", "design": "unpaired"}
    assert_golden({"cost_difference": difference}, **labels)


def test_moderation():
    classes = MODERATION["classes"]
    pairs = [p | o for p, o in zip(*moderation_events(), strict=True) if o["time"] >= START]
    truth, probabilities, stated = columns(pairs, label=None, probabilities=None, predicted="")
    decided = np.where(stated == "", np.take(classes, probabilities.argmax(axis=1)), stated)
    overall = {
        "pairs": len(pairs),
        "expected_cost": sk.zero_one_loss(truth, decided),
        "kappa": sk.cohen_kappa_score(truth, decided),
        "macro_f1": sk.f1_score(truth, decided, labels=classes, average="macro"),
    }
    assert_golden(overall, monitor="moderation")
    for name, scores in zip(classes, probabilities.T, strict=True):
        assert_golden({"roc_auc": sk.roc_auc_score(truth == name, scores)}, class_=name)
        for decision in [*classes, "review"]:
            count = np.sum((truth == name) & (decided == decision))
            assert_golden({"confusion": count}, actual=name, predicted=decision)
