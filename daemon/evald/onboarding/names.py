"""What a column's name says about its job. Only a usual name, with no rival, is taken on trust."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from evald.onboarding.columns import Column
from evald.onboarding.entries import listed

# For each field: whole names that leave little doubt, and words that hint at it.
_NAMES = {
    "id": (
        "prediction_id request_id inference_id event_id txn_id transaction_id uuid",
        "id uuid guid key ref",
    ),
    "time": (
        "timestamp ts date datetime event_time created_at",
        "time timestamp ts date datetime at when day",
    ),
    "score": (
        "y_pred_proba y_score y_prob y_proba probability proba prob",
        "score proba prob probability p risk confidence logit pred prediction yhat",
    ),
    "probabilities": ("probs probas predict_proba", "probabilities probs proba scores"),
    "predicted": (
        "y_pred pred prediction predicted_label prediction_label predicted_class pred_class "
        "decision",
        "pred predicted prediction decision action yhat",
    ),
    "label": (
        "y_true truth ground_truth true_label true_class actual obs target clf_target",
        "label truth true actual observed target outcome result verdict class y is",
    ),
    "version": ("model_version", "model"),
    "weight": ("sample_weight", ""),
    "amount": ("", "amount"),
}
USUAL_NAMES = frozenset(
    [*_NAMES, *(name for usual, _ in _NAMES.values() for name in usual.split())]
)


class Fit(IntEnum):
    NONE = 0
    HINT = 1
    USUAL = 2
    OWN = 3


class Guess(NamedTuple):
    column: Column
    doubt: str = ""


def fit(column: Column, field: str) -> Fit:
    usual, hints = _NAMES[field]
    if column.path.strip().casefold() == field:
        return Fit.OWN
    if column.key.casefold().replace(" ", "_").replace("_", "") in {
        name.replace("_", "") for name in [field, *usual.split()]
    }:
        return Fit.USUAL
    return Fit.NONE if set(hints.split()).isdisjoint(column.name_words) else Fit.HINT


def named(columns: Iterable[Column], field: str) -> list[Column]:
    return [column for column in columns if fit(column, field)]


def best(candidates: Iterable[Column], field: str) -> Guess | None:
    """The best named. Of those named equally well, the first."""
    ranked = sorted(candidates, key=lambda column: -fit(column, field))
    if not ranked:
        return None
    first, *others = ranked
    how = fit(first, field)
    if how >= Fit.USUAL and all(fit(other, field) < how for other in others):
        return Guess(first)
    doubt = f"a guess from its {'name and ' * bool(how)}values."
    return Guess(first, doubt + f" It could also be {paths(others)}." * bool(others))


def paths(columns: Iterable[Column]) -> str:
    return listed(column.path for column in columns)
