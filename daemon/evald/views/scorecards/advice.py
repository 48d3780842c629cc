"""Which threshold would be cheapest."""

from collections.abc import Iterator

from evald.snapshot import Sample
from evald.views import catalog
from evald.views.scorecards.quality import Place
from evald.views.scorecards.scorecard import Scorecard
from evald.views.view import Setting
from evald.views.windows.window import Window
from metrics_core import threshold


def threshold_advice(window: Window[Scorecard], setting: Setting, place: Place) -> Iterator[Sample]:
    if setting.monitor.positive_index is None:
        return
    older, newer = window.halves()
    if advice := threshold.advise(older.evaluation, newer.evaluation, setting.costs):
        yield catalog.BEST_THRESHOLD.sample(advice.threshold, *place)
        yield catalog.BEST_THRESHOLD_SAVING.sample(advice.saving, *place)
        yield catalog.BEST_THRESHOLD_POSITIVE_CHANGE.sample(advice.positive_change, *place)
    if setting.monitor.score_type == "probability":
        grid = threshold.THRESHOLD_GRID
        curve = threshold.cost_curve(window.total().evaluation, setting.costs, grid)
        for at, cost in zip(grid, curve, strict=True) if curve is not None else ():
            yield catalog.THRESHOLD_COST.sample(cost, *place, f"{at:g}")
