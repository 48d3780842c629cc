"""Finds the records of the topics that the files hold too.

The join knows a repeat only within `wait` and only if it is exact, while an export may overlap its
topic by longer and round its scores. So each event of a file cancels one record of the topics: the
nearest in time with the same id and version, or for an outcome the same id and label.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evald.config.monitor import Monitor
from evald.decode.columns import Rows
from evald.join.entry import AT_ONCE
from evald.replay.runs import PREDICTIONS
from evald.replay.spool import Spool
from evald.times import NO_TIME


def without_overlap(topics: Spool, files: Spool, monitor: Monitor, folder: Path) -> Spool:
    """What only the topics hold. An id's events meet only each other, so it goes share by share."""
    if not len(topics):
        return topics
    names_one_event = bool(monitor.outcomes) and monitor.join != "latest"
    reach = max(AT_ONCE, monitor.wait or 0) if names_one_event else AT_ONCE
    rest, shares = Spool(monitor, folder), topics.shares + files.shares - 1
    filed_until = NO_TIME
    for number in range(shares):
        own, filed = topics.share(number, shares), files.share(number, shares)
        made, told = own.predictions, own.outcomes
        made = made[~_is_cancelled(made, filed.predictions, ["version", "label"], reach)]
        told = told[~_is_cancelled(told, filed.outcomes, ["label"], reach)]
        rest.add(replace(own, predictions=made, outcomes=told))
        filed_until = int(filed.predictions["time"].max(initial=filed_until))

    may_lack_ids = not monitor.outcomes and topics.labelled
    if may_lack_ids and rest.count(PREDICTIONS) == topics.count(PREDICTIONS):
        rest = Spool(monitor, folder)
        for own in topics.in_order():
            rest.add(
                replace(own, predictions=own.predictions[own.predictions["time"] > filed_until])
            )
    rest.add(topics.notes)
    return rest


def _is_cancelled(rows: Rows, filed: Rows, columns: list[str], reach: int) -> NDArray[np.bool_]:
    cancelled = np.zeros(len(rows), bool)
    if not len(rows):
        return cancelled
    own, wanted = _keys(rows, columns), _keys(filed, columns)
    order = np.lexsort((own["time"], own["event"]))
    own = own[order]
    after = np.searchsorted(own, wanted)
    neighbours = np.clip([after - 1, after], 0, len(own) - 1)
    distances = np.abs(own["time"][neighbours] - wanted["time"])
    distances[own["event"][neighbours] != wanted["event"]] = reach + 1
    nearest = neighbours[distances.argmin(axis=0), np.arange(len(wanted))]
    cancelled[order[nearest[distances.min(axis=0) <= reach]]] = True
    return cancelled


def _keys(rows: Rows, columns: list[str]) -> Rows:
    keys = np.empty(len(rows), [("event", "<u8"), ("time", "<i8")])
    keys["event"], keys["time"] = rows["id"].copy().view("<u8")[::2], rows["time"]
    for name in columns:  # the id is a digest already, so a plain mix keeps events apart
        keys["event"] ^= rows[name].astype(np.uint64)
    return keys
