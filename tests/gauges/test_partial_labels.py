"""Labels for bad cases only, for a sample, or for some decisions and not others."""

import pytest

from tests.simulation.rig import Rig, outcome, prediction

HOUR = 3600
FRAUD = {"classes": ["legit", "fraud"], "positive": "fraud", "windows": ["all"]}
CHARGEBACKS = FRAUD | {"default_label": "legit", "unobserved": ["fraud"]}


def test_a_report_counts_only_at_the_deadline_beside_the_defaults():
    rig = Rig(**CHARGEBACKS).send(
        *(prediction(0, n, 0.1) for n in range(10)), outcome(60, 0, "fraud")
    )
    assert rig.figures()("evald_pairs") == 0
    figures = rig.restart().send(until=HOUR + 1).figures()
    assert figures("evald_error_rate") == pytest.approx(0.1)
    assert figures("evald_events_total", fate="defaulted") == 9


def test_an_early_report_outlives_its_own_wait():
    rig = Rig(**CHARGEBACKS).send(outcome(0, "a", "fraud"), prediction(HOUR / 2, "a", 0.1))
    assert rig.send(until=2 * HOUR).figures()("evald_error_rate") == 1


@pytest.mark.parametrize("config", [CHARGEBACKS, FRAUD | {"unobserved": ["fraud"]}])
def test_without_holdouts_what_needs_the_blocked_is_left_out(config):
    figures = Rig(**config).send(
        prediction(0, "blocked", 0.9),
        prediction(0, "missed", 0.3),
        prediction(0, "fine", 0.1),
        outcome(1, "missed", "fraud"),
        outcome(1, "fine", "legit"),
        until=2 * HOUR,
    ).figures()  # fmt: skip
    assert figures("evald_censored", predicted="fraud") == 1
    assert figures("evald_events_total", fate="censored") == 1
    assert figures("evald_precision", class_="legit") == 0.5
    assert figures("evald_cell_cost", actual="fraud", predicted="legit") == 1
    assert figures("evald_precision", class_="fraud") is None
    assert not figures.series("evald_confusion", predicted="fraud")
    for name in ["recall", "expected_cost", "paid_cost", "roc_auc", "threshold_cost", "mcc"]:
        assert not figures.series(f"evald_{name}")


@pytest.mark.parametrize("shadow_at", [0, 2])
def test_a_shadow_shares_the_blindness_and_the_holdout_weight_of_what_was_served(shadow_at):
    rig = Rig(**CHARGEBACKS).send(
        prediction(1, "blocked", 0.9, version="live"),
        prediction(shadow_at, "blocked", 0.1, version="next", shadow=True),
        prediction(1, "let through", 0.9, version="live", holdout=True, weight=50),
        prediction(shadow_at, "let through", 0.1, version="next", shadow=True),
        outcome(5, "let through", "fraud"),
        until=2 * HOUR,
    )
    figures = rig.figures()
    assert figures("evald_confusion", version="next", actual="legit", predicted="legit") == 0
    assert figures("evald_confusion", version="next", actual="fraud", predicted="legit") == 50
    assert figures("evald_recall", version="live", class_="fraud") == 1


def test_weights_multiply_and_shrink_the_effective_size():
    figures = Rig(**FRAUD, priors={"fraud": 0.002, "legit": 0.998}).send(
        prediction(0, "a", 0.1, weight=2),
        prediction(0, "b", 0.9),
        prediction(0, "c", 0.1),
        outcome(1, "a", "legit", weight=3),
        outcome(1, "b", "legit", weight=2),
        outcome(1, "c", "fraud"),
    ).figures()  # fmt: skip
    assert figures("evald_effective_pairs") == pytest.approx(9**2 / (36 + 4 + 1))
    assert figures("evald_prior_expected_cost") == pytest.approx(0.002 * 1 + 0.998 * 2 / 8)


def test_the_outcome_may_bring_the_amount_and_a_pair_with_none_is_counted():
    figures = Rig(
        **FRAUD,
        outcomes={"topic": "losses", "fields": {"amount": "amount"}},
        cost=[{"actual": "fraud", "predicted": "legit", "per_amount": 1}],
    ).send(
        *(prediction(0, id, 0.1) for id in "abc"),
        outcome(1, "a", "fraud", amount=70),
        outcome(1, "b", "fraud"),
        outcome(1, "c", "legit"),
    ).figures()  # fmt: skip
    assert figures("evald_cost") == 70
    assert figures("evald_pairs_without_amount_total") == 1


def test_a_decision_that_is_no_class_has_its_own_costs():
    figures = Rig(
        **FRAUD, decisions=["review"], cost=[{"actual": "*", "predicted": "review", "fixed": 0.25}]
    ).send(
        prediction(0, "a", predicted="review"),
        prediction(0, "b", predicted="fraud"),
        outcome(1, "a", "fraud"),
        outcome(1, "b", "legit"),
    ).figures()  # fmt: skip
    assert figures("evald_cost") == 1.25
    assert figures("evald_baseline_cost") == 0.5  # reviewing all is no way to do without a model


def traffic(label):
    """Every 10th is blocked. `label` gives the outcome of each, or None."""
    events = [prediction(0, n, 0.9 if n % 10 == 0 else 0.1) for n in range(2000)]
    return events + [outcome(1, n, label(n)) for n in range(2000) if label(n)]


@pytest.mark.parametrize(
    ("label", "config", "one_sided", "unlabelled"),
    [
        (lambda n: "fraud" if n % 15 == 0 else "legit", {}, 0, 0),
        (lambda n: "legit", {}, 0, 0),  # 2,000 is too few to miss a rare class
        (lambda n: n % 15 == 0 and "fraud", {}, 1, 0),
        (lambda n: n % 15 == 0 and "fraud", {"default_label": "legit", "unobserved": []}, None, 0),
        (lambda n: n % 10 and ("fraud" if n % 7 == 0 else "legit"), {}, 0, 1),
        (
            lambda n: n % 10 and ("fraud" if n % 7 == 0 else "legit"),
            {"unobserved": ["fraud"]},
            0,
            None,
        ),
    ],
)
def test_a_lopsided_feed_is_noticed_unless_the_config_says_so(label, config, one_sided, unlabelled):
    figures = Rig(**FRAUD | config).send(*traffic(label)).restart().figures()
    assert figures("evald_labels_one_sided") == one_sided
    assert figures("evald_decision_unlabelled", predicted="fraud") == unlabelled


def test_a_new_decision_is_not_blamed_for_labels_of_older_predictions():
    rig = Rig(**FRAUD, decisions=["review"])
    rig.send(*(prediction(0, n, 0.1) for n in range(1000)))
    rig.send(*(prediction(60, n, 0.1) for n in range(1000, 2000)))
    rig.send(*(prediction(61, f"new {n}", predicted="review") for n in range(1000)))
    rig.send(*(outcome(62, n, "legit") for n in range(2000)))
    assert rig.figures()("evald_decision_unlabelled", predicted="review") == 0


def test_a_decision_that_is_no_longer_taken_or_is_labelled_later_is_not_unlabelled():
    rig = Rig(**FRAUD, decisions=["review"], wait="9h")
    for minute in range(0, 240, 4):
        at, ids = 60 * minute, range(100 * minute, 100 * minute + 100)
        kinds = {
            id: "review" if id % 5 == 0 else "fraud" if id % 5 == 1 and minute < 60 else "legit"
            for id in ids
        }
        due = [id for id in ids if kinds[id] != "review"]
        due += [id - 2000 for id in ids if kinds[id] == "review" and minute >= 20]
        rig.send(*(prediction(at, id, None, predicted=kinds[id]) for id in ids))
        figures = rig.send(*(outcome(at, id, "legit") for id in due)).figures()
        assert minute < 20 or not any(figures.series("evald_decision_unlabelled").values())


def test_a_run_of_one_class_is_not_one_sided_while_every_prediction_has_its_label():
    def one_sided(is_lost):
        rig = Rig(**FRAUD).send(*traffic(lambda n: "fraud" if n % 3 == 0 else "legit"))
        ids = range(2000, 2600)
        labels = [outcome(120, n, "legit") for n in ids if not is_lost(n)]
        return rig.send(*(prediction(120, n) for n in ids), *labels).figures()(
            "evald_labels_one_sided"
        )

    assert (one_sided(lambda n: False), one_sided(lambda n: n % 3 == 0)) == (0, 1)
