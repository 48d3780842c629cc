"""Which threshold would be cheapest."""

from collections.abc import Iterator

from evald.config.monitor import Monitor
from evald.gauges import catalog
from evald.gauges.quality import Place
from evald.snapshot import Sample
from evald.summaries.scorecard import Scorecard
from evald.summaries.windows.window import WindowedSummary
from metrics_core import threshold


def threshold_advice(
    window: WindowedSummary[Scorecard], monitor: Monitor, place: Place, is_calm: bool
) -> Iterator[Sample]:
    """For a window whose labels are mature. It is calm if it holds nothing of an open incident."""
    # One threshold cannot stand for a policy with a third decision.
    advice = None
    if is_calm and not monitor.decisions:
        older, newer = window.halves()
        advice = threshold.advise(older.evaluation, newer.evaluation, monitor.cost_matrix)
    if advice and advice.is_worth_taking:
        yield catalog.BEST_THRESHOLD.sample(advice.threshold, *place)
        yield catalog.BEST_THRESHOLD_SAVING.sample(advice.saving, *place)
        yield catalog.BEST_THRESHOLD_POSITIVE_CHANGE.sample(advice.positive_change, *place)
    if monitor.score_type == "probability":
        grid = threshold.THRESHOLD_GRID
        curve = threshold.cost_curve(window.total().evaluation, monitor.cost_matrix, grid)
        for at, cost in zip(grid, curve, strict=True) if curve is not None else ():
            yield catalog.THRESHOLD_COST.sample(cost, *place, f"{at:g}")
