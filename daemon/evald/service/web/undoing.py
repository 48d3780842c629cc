"""Outcomes that are posted to undo a wrong batch."""

from dataclasses import replace

import numpy as np
from starlette.exceptions import HTTPException

from evald.config.monitor import Monitor
from evald.decode.columns import NO_LABEL, Events


def check_undo(undo: str | None, stream: str, monitor: Monitor) -> None:
    if undo is None:
        return
    if undo not in ("overrule", "withdraw"):
        raise HTTPException(400, f"`undo`: {undo!r} is neither overrule nor withdraw")
    if stream != "outcomes":
        raise HTTPException(400, "only outcomes can be undone: the first prediction stands")
    if undo == "overrule" and monitor.join == "latest":
        raise HTTPException(
            400,
            "under `join: latest` an outcome's time says which prediction it is for, so it cannot "
            "be overruled: send the right label with the wrong one's `time`",
        )


def as_undo(undo: str | None, events: Events) -> Events:
    if undo is None:
        return events
    rows = events.outcomes.copy()
    if undo == "overrule":
        rows["time"] = np.maximum(rows["time"], rows["arrival"])
    else:  # it keeps its time, so a label that has since replaced the wrong one stays
        rows["label"] = NO_LABEL
    return replace(events, outcomes=rows)
