"""Views that decide when something is wrong. docs/alerts.md gives the method."""

from evald.state.shelf import Shelf
from evald.views.detectors.thresholds import Thresholds
from evald.views.view import Setting, View


def detectors(setting: Setting, shelf: Shelf) -> list[View]:
    return [Thresholds(setting.monitor)]
