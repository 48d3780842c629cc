"""The moderation example of docs/guides/late-labels.md gives the true metrics.

It has twelve classes, an audit of 1% of the posts, and far more appeals than audits.
"""

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from tests.examples.documented import DAY, HOUR, START, documented, records, replay

POSTS, FINE = 400_000, 0
MONITOR = documented("posts")
CLASSES = np.array(MONITOR["classes"])


class Posts:
    def __init__(self):
        rng = np.random.default_rng(0)
        self.time = START + np.linspace(0, 7 * DAY, POSTS).astype(int)
        self.actual = rng.choice(12, POSTS, p=[0.78, *[0.02] * 11])
        guess = rng.choice(12, POSTS, p=[0.45, *[0.05] * 11])
        self.decided = np.where(rng.random(POSTS) < 0.85, self.actual, guess)
        self.wrong = self.actual != self.decided
        removed = self.wrong & (self.actual == FINE)
        self.cost = np.select(
            [removed, self.wrong & (self.decided == FINE), self.wrong], [2, 10, 1]
        )
        self.audited = rng.random(POSTS) < 0.01
        self.appealed = removed & (rng.random(POSTS) < 0.6)
        self.wrongly_audited = self.audited & self.appealed & (rng.random(POSTS) < 0.5)

    def replay(self, folder, monitor):
        ids, audit = np.arange(POSTS), np.where(self.wrongly_audited, self.decided, self.actual)
        return replay(
            folder,
            monitor,
            records(id=ids, time=self.time, predicted=CLASSES[self.decided]),
            records(self.audited, id=ids, time=self.time + HOUR, label=CLASSES[audit]),
            records(self.appealed, id=ids, time=self.time + DAY, label=CLASSES[self.actual]),
        )


@pytest.fixture(scope="module")
def truth():
    return Posts()


@pytest.fixture(scope="module")
def metric(truth, tmp_path_factory):
    scrape = truth.replay(tmp_path_factory.mktemp("posts"), MONITOR)
    return lambda name, **labels: scrape.value(f"evald_{name}", **labels)


def test_appeals_correct_audited_labels_and_add_no_pairs(truth, metric):
    assert metric("pairs", window="all") == truth.audited.sum() < truth.appealed.sum() / 3
    assert metric("events_total", fate="correction") == truth.wrongly_audited.sum()
    assert metric("cost", window="all") == 100 * truth.cost[truth.audited].sum()


def test_the_cost_is_the_true_one(truth, metric):
    cost, error = (metric(f"expected_cost{end}", window="all") for end in ("", "_stderr"))
    print(f"\ncost of a post: {truth.cost.mean():.3f}, given as {cost:.3f} ± {error:.3f}")
    assert abs(cost - truth.cost.mean()) < 3 * error < 0.25 * cost


@pytest.mark.parametrize(
    ("name", "exact"), [("precision", precision_score), ("recall", recall_score)]
)
def test_each_class_has_its_true_rate(truth, metric, name, exact):
    true_values = exact(truth.actual, truth.decided, average=None)
    for class_name, true_value in zip(CLASSES, true_values, strict=True):
        value, error = (
            metric(name + end, window="all", class_=class_name) for end in ("", "_stderr")
        )
        assert abs(value - true_value) < 3 * error < 0.2
    macro = metric(f"macro_{name}", window="all")
    print(f"\nmacro {name}: {true_values.mean():.3f}, given as {macro:.3f}")


def test_appeals_read_as_plain_labels_overstate_the_cost(truth, tmp_path):
    plain = MONITOR | {"outcomes": [{"topic": "audits"}, {"topic": "appeals"}]}
    cost = truth.replay(tmp_path, plain).value("evald_expected_cost", window="all")
    print(f"\nby a plain join: {cost:.3f}")
    assert cost > 4 * truth.cost.mean()
