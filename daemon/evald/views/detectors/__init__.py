"""Views that decide when something is wrong. docs/alerts.md gives the method."""

from evald.state.shelf import Shelf
from evald.views.detectors.delays import DelayExposure
from evald.views.detectors.drift import Drift
from evald.views.detectors.orphans import Orphans
from evald.views.detectors.reports import Reports
from evald.views.detectors.spikes import Spikes
from evald.views.detectors.thresholds import Thresholds
from evald.views.view import Setting, View


def detectors(setting: Setting, shelf: Shelf) -> list[View]:
    monitor = setting.monitor
    spikes = Spikes(setting, shelf.under("spikes"))
    views: list[View] = [Thresholds(monitor), spikes, Drift(shelf.under("drift"))]
    if isinstance(spikes.exposure, DelayExposure):
        views.append(Reports(setting, shelf.under("reports"), spikes, spikes.exposure))
    if monitor.outcomes:
        views.append(Orphans(monitor, shelf.under("orphans")))
    return views
