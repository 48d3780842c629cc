"""The card fraud example of docs/guides/late-labels.md gives true metrics, or withholds them.

Its only labels are chargebacks, which come weeks late and never for a blocked payment.
"""

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from tests.examples.documented import DAY, HOUR, START, documented, records, replay

PAYMENTS, DAYS, WAIT_DAYS = 500_000, 104, 62
SETTLED_WEEKS = range((DAYS - WAIT_DAYS) // 7)
MONITOR = documented("cards")


class Payments:
    def __init__(self, holdout_share):
        rng = np.random.default_rng(0)
        self.time = START + np.linspace(0, DAYS * DAY, PAYMENTS).astype(int)
        self.week = (self.time - START) // (7 * DAY)
        self.score = (1 / (1 + np.exp(-rng.normal(-4, 3, PAYMENTS)))).round(4)
        self.fraud, self.blocked = rng.random(PAYMENTS) < self.score, self.score >= 0.5
        self.amount = rng.lognormal(4, 1.2, PAYMENTS).round(2)
        self.holdout = self.blocked & (rng.random(PAYMENTS) < holdout_share)
        due = self.time + rng.integers(5 * DAY, 60 * DAY, PAYMENTS)
        self.reported_at = (due // DAY + 1) * DAY + 2 * HOUR
        self.missed = self.fraud & ~self.blocked
        self.cost = 5 * (self.blocked & ~self.fraud) + (15 + self.amount) * self.missed
        self.settled = self.time < self.time[-1] - WAIT_DAYS * DAY

    def replay(self, folder, monitor):
        ids, weight = np.arange(PAYMENTS), np.where(self.holdout, 50, 1)
        columns = {name: getattr(self, name) for name in ("time", "score", "amount", "holdout")}
        reported = self.fraud & (~self.blocked | self.holdout) & (self.reported_at <= self.time[-1])
        predictions = records(id=ids, version=self.week, weight=weight, **columns)
        return replay(
            folder, monitor, predictions, records(reported, id=ids, time=self.reported_at)
        )


@pytest.fixture(scope="module")
def truth():
    return Payments(holdout_share=0.02)


@pytest.fixture(scope="module")
def scrape(truth, tmp_path_factory):
    return truth.replay(tmp_path_factory.mktemp("cards"), MONITOR)


def estimate(scrape, name, **labels):
    return [scrape.value(f"evald_{name}{end}", window="all", **labels) for end in ("", "_stderr")]


def test_the_cost_paid_is_the_true_one(truth, scrape):
    cost, error = estimate(scrape, "paid_expected_cost")
    true_cost = truth.cost[truth.settled].mean()
    print(f"\ncost of a payment: {true_cost:.3f}, given as {cost:.3f} ± {error:.3f}")
    assert abs(cost - true_cost) < 3 * error < 0.1 * true_cost


@pytest.mark.parametrize("week", SETTLED_WEEKS)
def test_each_version_whose_wait_has_ended_has_its_true_metrics(truth, scrape, week):
    in_week = truth.week == week
    true_metrics = {
        "precision": precision_score(truth.fraud[in_week], truth.blocked[in_week]),
        "recall": recall_score(truth.fraud[in_week], truth.blocked[in_week]),
        "roc_auc": roc_auc_score(truth.fraud[in_week], truth.score[in_week]),
    }
    for name, true_value in true_metrics.items():
        value, error = estimate(scrape, name, version=week, class_="fraud")
        print(f"\nversion {week}, {name}: {true_value:.3f}, given as {value:.3f} ± {error:.3f}")
        assert abs(value - true_value) < 3 * error < 0.25
    missed = {"version": week, "window": "all", "actual": "fraud", "predicted": "legit"}
    assert scrape.value("evald_confusion", **missed) == truth.missed[in_week].sum()


def test_newer_versions_have_no_cost_yet_and_nothing_pages(scrape):
    with_a_cost = {int(sample.labels["version"]) for sample in scrape.series("evald_expected_cost")}
    assert with_a_cost == set(SETTLED_WEEKS)
    assert scrape.value("evald_cost_spike") == 0
    expected = scrape.value("evald_expected_reports", window="7d")
    assert scrape.value("evald_reports", window="7d") == pytest.approx(expected, 0.1)


def test_without_holdouts_only_the_observed_cells_are_reported(tmp_path):
    truth = Payments(holdout_share=0)
    scrape = truth.replay(tmp_path, MONITOR)
    for name in ["paid_expected_cost", "expected_cost", "recall", "roc_auc", "best_threshold"]:
        assert not scrape.series(f"evald_{name}")
    assert not scrape.series("evald_precision", class_="fraud")
    lost = scrape.series("evald_cell_cost", window="all", actual="fraud", predicted="legit")
    assert sum(s.value for s in lost) == pytest.approx(
        truth.cost[truth.missed & truth.settled].sum()
    )


def test_a_plain_join_overstates_the_cost_and_reports_one_sided_labels(truth, tmp_path):
    plain = {key: MONITOR[key] for key in MONITOR.keys() - {"default_label", "unobserved"}}
    scrape = truth.replay(tmp_path, plain)
    cost, _ = estimate(scrape, "paid_expected_cost")
    print(f"\nby a plain join: {cost:.3f}")
    assert cost > 5 * truth.cost.mean()
    assert scrape.value("evald_labels_one_sided") == 1
