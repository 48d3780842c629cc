"""Why a monitor has no pair yet."""

from typing import NamedTuple

from evald.config.monitor import Monitor, Stream
from evald.export.health.notice import Report, moment, number
from evald.times import SECOND


class Emptiness(NamedTuple):
    title: str
    detail: str
    covers: tuple[str, ...] = ()  # the alerts whose notices would only say it again


def why_empty(name: str, monitor: Monitor, report: Report) -> Emptiness | None:
    fates = report.get("events_total", {}).get("predictions", {})
    if any(fates.get(fate) for fate in ("paired", "defaulted", "censored")):
        return None
    read = report.get("read_events_total", {})
    for stream, reasons in report.get("rejected_events_total", {}).items():
        if 0 < read[stream] == sum(reasons.values()):
            detail = f"{number(read[stream])} were read. The causes are under Latest rejections."
            covers = ("EvaldRejections", f"EvaldNo{stream.capitalize()}")
            return Emptiness(f"All {stream} were rejected", detail, covers)
    if not read.get("predictions"):
        title = "No predictions yet" if read.get("outcomes") else "No events yet"
        covers = ("EvaldNoPredictions", "EvaldNoOutcomes")
        return Emptiness(title, _where(name, monitor, "predictions"), covers)
    if fates.get("in_sample") == read["predictions"]:
        return Emptiness("All predictions are in sample", "Those are counted, and never judged.")
    first = report.get("first_clock_timestamp_seconds")
    if monitor.default_label is not None and monitor.wait and first is not None:
        detail = f"A prediction counts as {monitor.default_label} once its wait has passed."
        return Emptiness(f"Waiting until {moment(first + monitor.wait / SECOND)}", detail)
    if not read.get("outcomes"):
        detail = f"Predictions are arriving. {_where(name, monitor, 'outcomes')}"
        return Emptiness("No outcomes yet", detail, ("EvaldNoOutcomes",))
    detail = (
        "No outcome has the id of a prediction. Unless they are for predictions from before the "
        "start, the two sides spell their ids differently: evald check compares them."
    )
    return Emptiness("No id matches", detail, ("EvaldNoIdMatched", "EvaldOrphanOutcomes"))


def _where(name: str, monitor: Monitor, stream: Stream) -> str:
    sources = [source for own, source in monitor.sources if own == stream]
    places = [f"the topic {topic}" for source in sources for topic in source.topic]
    if any(source.http for source in sources):
        places.append(f"POST /v1/{name}/{stream}")
    return f"Send {stream} to {' or '.join(places)}." if places else f"No {stream} were found."
