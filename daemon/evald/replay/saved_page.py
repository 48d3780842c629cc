"""The incidents and the dearest errors that a saved page holds."""

from typing import Any

from evald.export.incident_report import incident_report
from evald.export.pair_report import error_rows
from evald.pipeline import Pipeline


def incidents_and_errors(pipeline: Pipeline) -> dict[str, Any]:
    incidents, windows = pipeline.incidents(), pipeline.monitor.windows
    return {
        "incidents": incident_report(incidents),
        "window_errors": {w.name: error_rows(pipeline.window_errors(w)) for w in windows},
        "incident_errors": {i.number: error_rows(pipeline.incident_errors(i)) for i in incidents},
    }
