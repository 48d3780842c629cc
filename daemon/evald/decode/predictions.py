"""The fields that only a prediction has, and the rules between them."""

import numpy as np

from evald.config.monitor import Monitor
from evald.decode.columns import NO_LABEL, Rows
from evald.decode.fields import Fields
from evald.decode.numbers import AMOUNT, PROBABILITY, WEIGHT
from evald.decode.plan import Plan
from evald.decode.scores import are_positional, complement, read_scores
from evald.times import NO_TIME

DEFAULT_VERSION = "default"
NO_SLICE_VALUE = "(none)"


def fill_predictions(rows: Rows, fields: Fields, monitor: Monitor, plan: Plan) -> dict[int, str]:
    """The rows already have their ids and times. Returns the text of the digests that it used."""
    names: dict[int, str] = {}
    if plan.gives_confidence:
        _fill_from_confidence(rows, fields, monitor, plan)
    else:
        rows["scores"] = read_scores(fields, monitor, plan)
        rows["positional"] = are_positional(fields)
        _fill_decisions(rows, fields, monitor, plan)
    rows["version"] = fields.digests("version", DEFAULT_VERSION, names)
    for column, name in enumerate(monitor.slices):
        rows["slices"][:, column] = fields.digests(name, NO_SLICE_VALUE, names)
    rows["shadow"] = fields.flags("shadow")
    rows["holdout"] = fields.flags("holdout")
    _fill_weights(rows, fields, monitor)
    _fill_amounts(rows, fields, monitor)
    _fill_in_sample(rows, fields)
    return names


def _fill_from_confidence(rows: Rows, fields: Fields, monitor: Monitor, plan: Plan) -> None:
    """Of more than two classes, the winner's share says too little about the others to score."""
    rows["decision"] = decisions = fields.labels("predicted", plan.decisions)
    problem = "is missing, so `confidence` is of no class"
    fields.refuse("predicted", decisions == NO_LABEL, "missing_field", problem)
    rows["scores"] = np.nan
    if (positive := monitor.positive_index) is not None:
        confidences = fields.numbers("confidence", PROBABILITY)
        sides = [decisions == positive, decisions == 1 - positive]
        rows["scores"][:, 0] = np.select(sides, [confidences, complement(confidences)], np.nan)


def _fill_decisions(rows: Rows, fields: Fields, monitor: Monitor, plan: Plan) -> None:
    stated = fields.labels("predicted", plan.decisions)
    scores, positive = rows["scores"], monitor.positive_index
    if positive is None:
        implied = scores.argmax(axis=1)
    else:
        implied = np.where(scores[:, 0] >= monitor.threshold, positive, 1 - positive)
    rows["decision"] = np.where(stated == NO_LABEL, implied, stated)
    rows["implied"] = stated == NO_LABEL
    is_silent = rows["implied"] & np.isnan(scores[:, 0])
    name = "score" if positive is not None and not plan.gives_probabilities else "probabilities"
    fields.refuse(name, is_silent, "missing_field", "is missing, and so is `predicted`")


def _fill_weights(rows: Rows, fields: Fields, monitor: Monitor) -> None:
    weights = fields.numbers("weight", WEIGHT)
    rows["weight"] = np.where(np.isnan(weights), 1, weights)
    if rows["holdout"].any():
        stands_for_others = rows["holdout"] & np.isin(rows["decision"], monitor.unobserved_indexes)
        fields.refuse(
            "weight",
            stands_for_others & np.isnan(weights),
            "missing_field",
            "is missing: a holdout stands for the unobserved decisions like it, so it needs "
            "1 / the chance of being held out, such as 50 for 2%",
        )


def _fill_amounts(rows: Rows, fields: Fields, monitor: Monitor) -> None:
    rows["amount"] = fields.numbers("amount", AMOUNT)
    if monitor.uses_amounts and not any(s.fields.get("amount") for s in monitor.outcomes):
        fields.refuse(
            "amount",
            np.isnan(rows["amount"]),
            "missing_field",
            "is missing, and a cost has `per_amount`: send it with each prediction, "
            "or list `amount` in the `fields` of the outcomes if they bring it",
        )


def _fill_in_sample(rows: Rows, fields: Fields) -> None:
    trained_until = fields.times("trained_until")
    is_stated = trained_until != NO_TIME
    rows["in_sample"] = is_stated & (rows["time"] <= trained_until)
    fields.refuse(
        "time",
        is_stated & (rows["time"] == NO_TIME),
        "missing_field",
        "is missing, so it cannot be compared with `trained_until`",
    )
