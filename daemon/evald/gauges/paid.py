"""What was paid in one window, over the served predictions of all versions."""

from collections.abc import Iterator

from evald.config.monitor import Monitor
from evald.config.windows import Window
from evald.gauges import catalog
from evald.snapshot import Sample
from evald.summaries.cells import Cells
from metrics_core import cost

_PAID = {
    catalog.PAID_COST: cost.total_cost,
    catalog.PAID_EXPECTED_COST: cost.expected_cost,
    catalog.PAID_EXPECTED_COST_STDERR: cost.expected_cost_stderr,
    catalog.PAID_BASELINE_COST: cost.baseline_cost,
}


def paid(everything: Cells, window: Window, monitor: Monitor) -> Iterator[Sample]:
    served = everything[(everything.shadow == 0) & (everything.group == 0)]
    confusion = served.confusion(monitor)
    yield catalog.PAID_PAIRS.sample(confusion.count, window.name)
    if not served.hidden_decisions(monitor, window):
        for metric, priced in _PAID.items():
            yield from metric.if_defined(priced(confusion, monitor.cost_matrix), window.name)
