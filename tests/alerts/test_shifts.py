"""What is found with no labels: decisions that shift, and scores that freeze or drift."""

from dataclasses import replace

import numpy as np
import pytest

from evald.times import DAY, HOUR, MINUTE
from tests.alerts.traffic import START, merged, pairs
from tests.alerts.watch import Watch

NO_LABELS = pairs([])
CHANGE = 4 * DAY + 7 * HOUR


def scored(rng, start, end, model=lambda scores: scores, every=2 * 10**6, **columns):
    at = np.arange(start, end, every)
    scores = model(rng.beta(0.5, 4, len(at)))
    return pairs(at, scores=scores, decision=scores >= 0.5, **columns)


def changed(rng, model, lasts=2 * HOUR, then=HOUR, **columns):
    rows = merged(
        scored(rng, 0, CHANGE),
        scored(rng, CHANGE, CHANGE + lasts, model, **columns),
        scored(rng, CHANGE + lasts, CHANGE + lasts + then),
    )
    return Watch(), rows


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (lambda scores: 0.5 + scores / 2, "fraud"),
        (lambda scores: scores / 2, "fraud"),
        (lambda scores: 0 * scores + 0.07, "*"),
    ],
)
def test_a_shift_pages_within_the_hour_names_its_version_and_ends(rng, model, named):
    watch, rows = changed(rng, model, version=2)
    assert not watch.follow(CHANGE, rows, NO_LABELS, "decision_shift").any()
    assert watch.follow(CHANGE + HOUR, rows, NO_LABELS, "decision_shift")[-1]
    assert list(watch.restart().series("evald_shifted_decision")) == [("#2", named)]
    assert not watch.follow(CHANGE + 3 * HOUR, rows, NO_LABELS, "decision_shift")[-1]
    [shift] = watch.log.all()
    assert shift.end > START + CHANGE + 2 * HOUR


def test_a_canary_that_blocks_everything_is_named(rng):
    canary = scored(rng, CHANGE, CHANGE + HOUR, lambda s: 0.5 + s / 2, 10**8, version=2)
    watch = Watch().feed(CHANGE + HOUR, merged(scored(rng, 0, CHANGE + HOUR), canary), NO_LABELS)
    assert list(watch.series("evald_shifted_decision")) == [("#2", "fraud")]


@pytest.mark.parametrize(
    ("model", "lasts"), [(lambda s: 0.5 + s / 2, 3 * MINUTE), (lambda s: s**0.85, 5 * HOUR)]
)
def test_a_flurry_or_a_small_change_is_no_shift(rng, model, lasts):
    watch, rows = changed(rng, model, lasts)
    assert watch.feed(CHANGE + lasts + HOUR, rows, NO_LABELS).log.all() == []


def test_a_model_that_nearly_always_gives_one_score_is_not_constant(rng):
    rows = scored(rng, 0, 3 * DAY, lambda s: np.where(s > 0.9, s, 0.0))
    assert Watch().feed(3 * DAY, rows, NO_LABELS).log.all() == []


def collapsed(scores):
    return 0.11 + (scores - 0.11) / 10


def test_scores_that_collapse_drift_within_a_day_and_a_new_version_does_not(rng):
    for version, drifts in [(1, {("#1",): 1}), (2, {})]:
        watch, rows = changed(rng, collapsed, DAY, version=version)
        assert watch.feed(CHANGE, rows, NO_LABELS).series("evald_score_drift") == {("#1",): 0}
        assert max(watch.series("evald_score_psi").values()) < 0.1
        found = watch.feed(CHANGE + 23 * HOUR, rows, NO_LABELS).series("evald_score_drift")
        assert {labels: value for labels, value in found.items() if value} == drifts
        assert watch.series("evald_score_psi")[f"#{version}", "1h"] > 3


def test_the_index_is_the_textbook_one(rng):
    watch, rows = changed(rng, np.sqrt, DAY, then=0)
    found = watch.feed(CHANGE + DAY, rows, NO_LABELS).series("evald_score_psi")["#1", "24h"]
    logits = np.log(rows.scores[:, 0] / (1 - rows.scores[:, 0])).clip(-7.9, 7.9)
    before, after = (
        np.histogram(logits[part], np.linspace(-8, 8, 25))[0] + 0.5
        for part in (rows.now < START + 4 * DAY, rows.now >= START + CHANGE)
    )
    before, after = before / before.sum(), after / after.sum()
    assert found == pytest.approx(np.sum((after - before) * np.log(after / before)), rel=0.1)


def test_weekends_with_scores_of_their_own_are_no_drift_once_seen(rng):
    rows = scored(rng, 0, 17 * DAY, every=20 * 10**6)
    is_weekend = (rows.now // DAY + 3) % 7 >= 5
    rows = replace(rows, scores=np.where(is_weekend[:, None], rows.scores**0.6, rows.scores))
    watch = Watch().feed(14 * DAY, rows, NO_LABELS)
    for hours in range(14 * 24, 17 * 24, 6):
        assert watch.feed(hours * HOUR, rows, NO_LABELS).series("evald_score_drift") == {("#1",): 0}
