"""Turns the join's changes into facts: which pairs count, with what truth, weight and date."""

import numpy as np

from evald.decode.columns import NO_LABEL, Rows
from evald.join.changes import Changes, Pairings
from evald.join.rows import Served, slice_column
from evald.views.facts import UNNAMED, Facts, Paired, Predicted, Sight
from evald.views.names import POOL
from evald.views.view import Setting

_SIGHT_BY_RANK = np.empty(len(Served), np.int64)
_SIGHT_BY_RANK[[Served.UNKNOWN, Served.OBSERVED]] = Sight.OBSERVED
_SIGHT_BY_RANK[Served.UNOBSERVED] = Sight.CENSORED
_SIGHT_BY_RANK[Served.HOLDOUT] = Sight.HOLDOUT


def admit_names(changes: Changes, setting: Setting) -> None:
    rows = changes.predicted
    columns = ["version", *map(slice_column, setting.monitor.slices)]
    for column, table in zip(columns, [setting.versions, *setting.slices], strict=True):
        table.admit(rows[column], rows["arrival"], changes.names)


def judge(changes: Changes, setting: Setting) -> Facts:
    rows = changes.predicted
    predictions = _predicted(rows, setting).where(~rows["in_sample"])

    paired = _paired(changes.paired, setting)
    usable = ~changes.paired.rows["prediction"]["in_sample"] & (paired.actual != NO_LABEL)
    # A label that turns up after a decision that hides the truth is no fair sample of it.
    reports = paired.where(usable & (paired.sight != Sight.CENSORED))

    if setting.monitor.default_index is not None:
        pairs = _settled(changes.expired, setting, setting.monitor.default_index)
    elif setting.monitor.unobserved:
        censored = predictions.where(predictions.sight == Sight.CENSORED)
        pairs = Paired.in_order([Paired.unlabelled(censored), reports])
    else:
        pairs = reports
    return Facts(
        changes.clock,
        predictions,
        reports,
        pairs,
        changes.outcomes,
        changes.orphans,
        changes.conflicts,
    )


def _settled(expired: Pairings, setting: Setting, default: int) -> Paired:
    """Each prediction is judged once, at its deadline, so early reports meet no older defaults."""
    pairs = _paired(expired, setting)
    pairs.date[:] = pairs.now
    pairs.actual[pairs.actual == NO_LABEL] = default
    pairs.actual[pairs.sight == Sight.CENSORED] = 0
    return pairs.where(~expired.rows["prediction"]["in_sample"])


def _predicted(rows: Rows, setting: Setting) -> Predicted:
    sight = _SIGHT_BY_RANK[rows["served"]["rank"]]
    arrival, server = rows["arrival"].copy(), rows["served"]["version"]
    slices = np.empty((len(rows), len(setting.slices)), np.int64)
    for column, dimension in enumerate(setting.monitor.slices):
        slices[:, column] = setting.slices[column].codes(rows[slice_column(dimension)], arrival)
    served_by = np.zeros(len(rows), np.int64)
    if (by_other := (server != rows["version"]) & (rows["served"]["rank"] != Served.UNKNOWN)).any():
        codes = setting.versions.codes(server[by_other], arrival[by_other])
        served_by[by_other] = np.where(codes == POOL, UNNAMED, codes)
    return Predicted(
        now=arrival,
        arrival=arrival,
        time=arrival - np.maximum(rows["age"], 0),
        version=setting.versions.codes(rows["version"], arrival),
        shadow=rows["shadow"].copy(),
        served_by=served_by,
        served_decision=rows["served"]["decision"].astype(np.int64),
        sight=sight,
        decision=rows["decision"].astype(np.int64),
        implied=rows["implied"].copy(),
        positional=rows["positional"].copy(),
        scores=rows["scores"].copy(),
        # The chance of being let through belongs to the id, so it holds for every version.
        weight=np.where(sight == Sight.HOLDOUT, rows["served"]["weight"], rows["weight"]),
        amount=rows["amount"].copy(),
        slices=slices,
    )


def _paired(pairings: Pairings, setting: Setting) -> Paired:
    rows, outcome = pairings.rows["prediction"], pairings.rows["outcome"]
    predicted = _predicted(rows, setting)
    labelled = outcome["label"] != NO_LABEL  # a withdrawal brings no weight or amount
    return Paired(
        **vars(predicted)
        | {
            "now": pairings.now,
            "weight": predicted.weight * np.where(labelled, outcome["weight"], 1.0),
            "amount": np.where(labelled & outcome["has_amount"], outcome["amount"], rows["amount"]),
        },
        sign=pairings.sign,
        date=np.maximum(predicted.arrival, outcome["arrival"]),
        identity=pairings.identity,
        actual=outcome["label"].astype(np.int64),
    )
