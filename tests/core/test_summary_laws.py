"""Each law is written once and holds for every summary. Here the sketches are still exact."""

import io
from functools import partial

import numpy as np
import pytest

from metrics_core import (
    Calibration,
    Confusion,
    Evaluation,
    Forecast,
    Keyed,
    KeyedSums,
    ScoreSketch,
)
from tests.core.random_pairs import draw, holding

ROWS = 240


def pairs(rng, **shape):
    drawn = draw(ROWS, rng, **shape)
    scores = drawn.scores.copy()
    scores[rng.random(ROWS) < 0.1] = np.nan
    return type(drawn)(drawn.actual, drawn.predicted, scores, drawn.weight, drawn.amount)


def keyed(rng):
    return Keyed(rng.integers(-40, 40, ROWS) << 40, rng.lognormal(size=ROWS), rng.normal(size=ROWS))


tied, many = partial(pairs, digits=2), partial(pairs, classes=4, decisions=5)
SUMMARIES = {
    "confusion": (partial(Confusion, 4, 5), many),
    "calibration of two classes": (partial(Calibration, 2, 0), tied),
    "calibration of four": (partial(Calibration, 4), many),
    "forecast": (partial(Forecast, 4, 5), many),
    "sketch": (ScoreSketch, tied),
    "sketch without weights": (ScoreSketch, partial(tied, weighted=False)),
    "keyed sums": (KeyedSums, keyed),
    "evaluation of two classes": (partial(Evaluation, 2), tied),
    "evaluation of raw scores": (partial(Evaluation, 2, probabilities=False), tied),
    "evaluation of four": (partial(Evaluation, 4, 5), many),
}
pytestmark = [pytest.mark.parametrize("kind", SUMMARIES), pytest.mark.parametrize("seed", range(3))]


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def rows(kind, rng):
    return SUMMARIES[kind][1](rng)


@pytest.fixture
def of(kind):
    return lambda *batches: holding(SUMMARIES[kind][0](), *batches)


def split(rows, parts, rng):
    owners = rng.integers(parts, size=len(rows))
    return [rows[owners == part] for part in range(parts)]


def assert_same(ours, theirs):
    """Integers exactly, sums to rounding."""
    assert ours.count == theirs.count
    assert_same_columns(ours.to_columns(), theirs.to_columns())


def assert_same_columns(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, column in ours.items():
        if column.dtype.kind == "f":
            np.testing.assert_allclose(column, theirs[name], rtol=1e-9, atol=1e-7, err_msg=name)
        else:
            np.testing.assert_array_equal(column, theirs[name], err_msg=name)


def test_the_empty_summary_is_the_identity(of, rows):
    assert of(rows).count > 0
    for same in of().merge(of(rows)), of(rows).merge(of()), of(rows[:0], rows, rows[:0]):
        assert_same(same, of(rows))


def test_merging_is_associative_and_commutative(of, rows, rng):
    a, b, c = map(of, split(rows, 3, rng))
    for merged in a.merge(b).merge(c), a.merge(b.merge(c)), c.merge(a, b):
        assert_same(merged, of(rows))


def test_a_batch_equals_the_fold_of_its_rows(of, rows):
    assert_same(of(*(rows[row : row + 1] for row in range(len(rows)))), of(rows))


def test_taking_back_undoes_adding(of, rows, rng):
    kept, *unwanted = split(rows, 3, rng)
    summary = of(rows)
    for batch in unwanted:
        summary.take_back(batch)
    assert_same(summary, of(kept))


def test_taking_back_everything_leaves_exactly_nothing(of, rows, rng):
    summary = of(rows)
    for batch in split(rows, 5, rng):
        summary.take_back(batch)
    assert_same(summary, of())
    # Columns omit empty cells, but whatever rounding left in them would show in a merge.
    np.testing.assert_equal(summary.merge(of(rows)).to_columns(), of(rows).to_columns())


def test_a_restored_summary_carries_on(of, rows, rng):
    earlier, taken_back, later = split(rows, 3, rng)
    file, restored = io.BytesIO(), of()
    np.savez(file, **of(earlier, taken_back).to_columns())
    file.seek(0)
    restored.restore(dict(np.load(file, allow_pickle=False)))
    np.testing.assert_equal(restored.to_columns(), of(earlier, taken_back).to_columns())
    restored.take_back(taken_back)
    restored.add(later)
    assert_same(restored, of(earlier, later))


def test_an_empty_summary_can_be_restored(of, rows):
    restored = of()
    restored.restore(of().to_columns())
    assert_same(holding(restored, rows), of(rows))


def test_later_changes_reach_neither_merges_nor_columns(of, rows, rng):
    first, second = split(rows, 2, rng)
    summary = of(first)
    merged, columns = summary.merge(of()), summary.to_columns()
    holding(summary.merge(of()), second).to_columns()
    assert_same(summary, of(first))
    holding(summary, second).to_columns()
    assert_same(merged, of(first))
    assert_same_columns(columns, of(first).to_columns())
