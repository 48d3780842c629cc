"""Budgets and floors, which the daemon exports so that one set of rules serves any config."""

from collections.abc import Sequence

from evald.config.base import Section
from evald.config.windows import Window


class Alerts(Section):
    def check_against(self, classes: Sequence[str], windows: Sequence[Window]) -> None:
        """Raises ValueError at a class or window that the monitor does not have."""
