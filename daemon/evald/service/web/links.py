"""Exports the addresses to which alerts link, if the config has an `external_url`.

Prometheus's templates cannot escape text for a URL in every version, so a monitor's address is
exported whole. The rules only append an incident's number, or the anchor of a runbook entry.
"""

from dataclasses import replace
from urllib.parse import quote

from evald.model.snapshot import Metric, Snapshot

LINKS = Metric(
    "evald_links",
    "Always 1, with the addresses of the monitor's page and of the runbook. It is exported if the "
    "config has an `external_url`.",
    ("page", "runbook"),
    unit="flag",
)


def with_links(snapshot: Snapshot, external_url: str | None) -> Snapshot:
    """Returns the snapshot with one more series for each monitor."""
    if external_url is None:
        return snapshot
    monitors = []
    for monitor in snapshot.monitors:
        page = f"{external_url}/#monitor={quote(monitor.name, safe='')}"
        links = LINKS.sample(1, page, f"{external_url}/runbook")
        monitors.append(replace(monitor, samples=[*monitor.samples, links]))
    return replace(snapshot, monitors=monitors)
