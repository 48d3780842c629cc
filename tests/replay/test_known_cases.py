"""Cases with known answers, from a file to the scrape."""

import math

import pytest

from tests.replay.command import configure, evald, replayed

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def rows(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def matrix(tp, fn, fp, tn):
    cells = {(1, 1): tp, (1, 0): fn, (0, 1): fp, (0, 0): tn}
    return [{"label": y, "predicted": p} for (y, p), n in cells.items() for _ in range(n)]


def priced(actual, predicted, fixed):
    return {"cost": [{"actual": actual, "predicted": predicted, "fixed": fixed}]}


TEXTBOOK, RARE, ABC = matrix(48, 7, 0, 88), [0, 0, 1, 0, 1, 1], {"classes": list("abc")}
CASES = {
    "textbook": (TEXTBOOK, {}, {"precision:1": 1, "recall:1": 48 / 55, "f1:1": 96 / 103}),
    "supermarket": (TEXTBOOK, priced(1, 0, 10), {"expected_cost": 70 / 143}),
    "secure door": (TEXTBOOK, priced(0, 1, 1000), {"expected_cost": 7 / 143}),
    "rare events": (
        rows(label=RARE, score=[0.0004, 0.0009, 0.0013, 0.0021, 0.003, 0.0042]),
        {},
        {"roc_auc": 8 / 9},
    ),
    "raw scores": (
        rows(label=RARE, score=range(41, 47)),
        {"score_type": "raw"},
        {"roc_auc": 8 / 9, "brier_score": None},
    ),
    "ties": (
        rows(label=[0, 1, 0, 1, 1], score=[0.2, 0.2, 0.7, 0.7, 0.7]),
        {},
        {"roc_auc": 7 / 12, "roc_auc_error_bound": 0},
    ),
    "signed zero": (rows(label=[0, 1], score=[-0.0, 0.0]), {}, {"roc_auc": 0.5}),
    "NaN": (
        rows(label=[0, 1, 0, 1], score=[math.nan, 0.7, 0.4, 0.9]),
        {},
        {"roc_auc": 1, "pairs": 3},
    ),
    "one class": (
        rows(label=[1, 1, 1], score=[0.9, 0.6, 0.8]),
        {},
        {"roc_auc": None, "brier_score": 0.07, "log_loss": 0.2797766},
    ),
    "class never seen": (rows(label="aabb", predicted="aabb"), ABC, {"macro_f1": 1}),
    "class never true": (rows(label="aaabb", predicted="aacbb"), ABC, {"balanced_accuracy": 5 / 6}),
    "text against number": (rows(label="101", predicted=[1, 0, 1]), {}, {"accuracy": 1}),
    "calibration edges": (
        rows(label=[0, 1, 0], score=[0, 0.92, 1]),
        {},
        {"calibration_error": 0.92 / 3},
    ),
    "weights": (
        rows(label=[1, 0, 1, 0], predicted=[1, 1, 0, 0], weight=[3, 1, 2, 4]),
        {"fields": {"weight": "weight"}},
        {"accuracy": 0.7, "kappa": 0.4},
    ),
    "large counts": (matrix(70_000, 20_000, 10_000, 60_000), {}, {"mcc": 0.6299408}),
}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("case", CASES)
def test_case(case, suffix):
    records, monitor, expected = CASES[case]
    scrape = replayed(configure(records, suffix=suffix, **monitor))
    for key, value in expected.items():
        name, _, of_class = key.partition(":")
        labels = {"class_": of_class} if of_class else {}
        assert scrape.value(f"evald_{name}", window="all", **labels) == pytest.approx(value)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_ids_that_a_float_cannot_tell_apart(suffix):
    predictions = rows(id=[2**53, 2**53 + 1], score=[0.1, 0.9])
    scrape = replayed(configure(predictions, [{"id": 2**53 + 1, "label": 1}], suffix))
    assert scrape.value("evald_accuracy", window="all") == 1
    assert scrape.value("evald_pairs", window="all") == 1
    assert scrape.value("evald_waiting_events", stream="predictions") == 1


def test_ids_that_are_used_every_month_stop_a_replay_until_the_config_says_how():
    months = [(f"2025-0{month}", customer) for month in (1, 2, 3) for customer in range(20)]
    scored = [
        {"id": id, "time": f"{m}-01", "score": 0.1 + 0.8 * (m < "2025-02")} for m, id in months
    ]
    labelled = [{"id": id, "time": f"{m}-20", "label": int(m < "2025-02")} for m, id in months]
    refused = evald("replay", configure(scored, labelled), exits=1)
    assert ("40 of 60 predictions" in refused.stderr, refused.stdout) == (True, "")
    scrape = replayed(configure(scored, labelled, join="latest", windows=["all"]))
    assert (scrape.value("evald_pairs"), scrape.value("evald_accuracy")) == (60, 1)
