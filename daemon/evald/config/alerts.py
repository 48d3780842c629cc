"""Defines a monitor's `alerts` section: its budget, its floors and its other thresholds.

A *monitor* evaluates one classifier, by joining its predictions with their *outcomes*, the true
labels that arrive later. Prometheus raises the alerts. The daemon exports their limits as metrics,
so that one set of alert rules serves any config.
"""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from evald import limits
from evald.config.base import Duration, Name, PositiveDuration, Section, label_key
from evald.config.windows import Window
from evald.times import DAY, MINUTE

# A fraction of a whole, such as 0.25.
Share = Annotated[float, Field(ge=0, le=1)]


class Silence(Section):
    """Sets how long a stream may deliver no events before that raises an alert.

    If its source sets `every`, the time between two batches, the default is 1.5 times that.
    """

    predictions: PositiveDuration | None = None
    """The longest acceptable time without a prediction. The default is 15m."""
    outcomes: PositiveDuration | None = None
    """The longest acceptable time without an outcome. The default is 6h."""


class Spike(Section):
    """Sets how far cost must rise above the level in the monitor's history to raise an alert."""

    ratio: float = Field(1.25, ge=1, le=1000)
    """A count of costly events must exceed this multiple of its usual rate to page. A ticket needs
    half of that excess."""
    cost_rise: float = Field(0.25, gt=0, le=1000)
    """To page, the net cost must rise by at least this fraction, so 0.25 means 25% more. A ticket
    needs half of that."""
    accept_after: PositiveDuration = Field(7 * DAY, json_schema_extra={"default": "7d"})
    """A rise that lasts this long is accepted as the new normal. With `default_label`, it must also
    last at least `wait`."""


class Alerts(Section):
    """Sets the limits at which a monitor raises alerts."""

    budget: float | None = Field(None, ge=-limits.GREATEST_AMOUNT, le=limits.GREATEST_AMOUNT)
    """The highest acceptable average cost of a served prediction, which is one that was acted on.
    """
    min_auc: Share | None = None
    """The lowest acceptable AUC. With more than two classes, it applies to each class."""
    min_precision: dict[Name, Share] = {}
    """The lowest acceptable precision of each class that is listed, such as `{fraud: 0.8}`."""
    min_recall: dict[Name, Share] = {}
    """The lowest acceptable recall of each class that is listed, such as `{fraud: 0.6}`."""
    long_window: Name | None = None
    """The window on which the budget and the `min_` limits are checked. The default is the longest
    window that has a `length`."""
    short_window: Name | None = None
    """A second window that must also be over budget, which shows that the problem is still going
    on. The default is the next longest after `long_window`."""
    spike: Spike = Spike()
    """How large a rise in cost must be to raise an alert."""
    max_cost_gap: float = Field(0.5, ge=0)
    """The largest acceptable gap between the cost that the model's probabilities predict and the
    realized cost, as a fraction of the realized cost."""
    max_silence: Silence = Silence()
    """How long each stream may deliver no events."""
    max_lag: PositiveDuration = Field(10 * MINUTE, json_schema_extra={"default": "10m"})
    """How far the monitor's watermark may fall behind the present. The watermark is the time up to
    which all its sources have been read."""
    max_rejected: Share = 0.01
    """The largest acceptable fraction of a stream's events that cannot be decoded."""
    max_orphans: Share = 0.25
    """The largest acceptable fraction of outcomes that are orphans, which have no prediction."""
    orphan_after: Duration = Field(2 * MINUTE, json_schema_extra={"default": "2m"})
    """An outcome that arrives before its prediction counts as an orphan only after this long."""

    def check_against(self, classes: Sequence[str], windows: Sequence[Window]) -> None:
        """Raises ValueError if a setting names a class or window that the monitor does not have."""
        class_keys = {label_key(name) for name in classes}
        for setting in ("min_precision", "min_recall"):
            for class_name in getattr(self, setting):
                if label_key(class_name) not in class_keys:
                    raise _unknown_name_error(setting, class_name, classes)

        window_names = [window.name for window in windows]
        for setting in ("long_window", "short_window"):
            window_name = getattr(self, setting)
            if window_name is not None and window_name not in window_names:
                raise _unknown_name_error(setting, window_name, window_names)


def _unknown_name_error(setting: str, name: str, known: Sequence[str]) -> ValueError:
    return ValueError(f"`alerts.{setting}` names {name!r}, which is not one of {', '.join(known)}")
