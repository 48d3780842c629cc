"""What a column's name says about its job. Only a usual name, with no rival, is taken on trust."""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from evald.onboarding.columns import Column
from evald.onboarding.entries import listed

# For each field: whole names that leave little doubt, then words that hint at it.
_NAMES = {
    "id": "prediction_id request_id inference_id event_id txn_id transaction_id uuid"
    "| id uuid guid key ref",
    "time": "timestamp ts date datetime event_time created_at"
    "| time timestamp ts date datetime at when day",
    "score": "y_pred_proba y_score y_prob y_proba probability proba prob"
    "| score proba prob probability probabilities p risk confidence logit pred prediction yhat",
    "probabilities": "probs probas probability predict_proba | probabilities probs proba scores",
    "predicted": "y_pred pred predict prediction predicted_label prediction_label predicted_class "
    "pred_class scored_labels decision | pred predicted prediction decision action yhat",
    "label": "y_true truth ground_truth true_label true_class actual obs target clf_target"
    "| label truth true actual observed target outcome result verdict class y is",
    "version": "model_version | model",
    "weight": "sample_weight |",
    "amount": "| amount",
    "shadow": "is_shadow | shadow",
    "holdout": "is_holdout |",
    "trained_until": "|",
    "withdrawn": "|",
    "slice": "| country region market segment channel platform device language tier category",
}
USUAL_NAMES = frozenset([*_NAMES, *" ".join(n.split("|")[0] for n in _NAMES.values()).split()])


class Fit(IntEnum):
    NONE = 0
    HINT = 1
    USUAL = 2
    OWN = 3


class Guess(NamedTuple):
    column: Column
    doubt: str = ""
    is_tied: bool = False  # a rival is as good, so the user must choose


def fit(column: Column, field: str) -> Fit:
    usual, hints = _NAMES[field].split("|")
    if column.path.strip().casefold() == field:
        return Fit.OWN
    if re.sub(r"[\W_]", "", column.key.casefold()) in f"{field} {usual}".replace("_", "").split():
        return Fit.USUAL
    return Fit.NONE if set(hints.split()).isdisjoint(column.name_words) else Fit.HINT


def named(columns: Iterable[Column], field: str) -> list[Column]:
    return [column for column in columns if fit(column, field)]


def best(candidates: Iterable[Column], field: str) -> Guess | None:
    """The best named. A copy of it is no rival."""
    # Many models call their own answer `label`, so that name does not outrank `y_true`.
    fits = {c: min(fit(c, field), Fit.USUAL if field == "label" else Fit.OWN) for c in candidates}
    if not fits:
        return None
    first = max(fits, key=fits.__getitem__)
    others = [column for column in fits if column.cells != first.cells]
    if tied := [column for column in others if fits[column] == fits[first]]:
        return Guess(first, f"write one of {paths([first, *tied])}.", is_tied=True)
    doubt = "" if fits[first] >= Fit.USUAL else "a guess, as its name does not settle it."
    rivals = others if doubt else named(others, field)
    return Guess(first, f"{doubt} It could also be {paths(rivals)}.".strip() if rivals else doubt)


def paths(columns: Iterable[Column], most: int = 6) -> str:
    return listed((column.path for column in columns), most)
