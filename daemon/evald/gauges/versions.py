"""The versions of one window side by side: what was paid, and each against the champion."""

from collections.abc import Iterator, Mapping

from evald.config.monitor import Monitor
from evald.config.windows import Window
from evald.gauges import catalog
from evald.snapshot import Sample
from evald.summaries.cells import Cells
from evald.summaries.names import POOL, NameTable
from metrics_core import comparison, cost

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


def differences(
    cells: Mapping[int, Cells], window: Window, monitor: Monitor, names: NameTable
) -> Iterator[Sample]:
    champion = _champion(cells, monitor, names)
    whole = {
        version: its.uncensored
        for version, its in cells.items()
        if version != POOL and not its.hidden_decisions(monitor, window)
    }
    if champion is None or champion not in whole:
        return
    for version in whole.keys() - {champion}:
        design, difference = _compare(version, champion, whole, monitor)
        if difference is not None:
            name = names.name
            labels = (name(version), window.name, name(champion), design)
            yield catalog.COST_DIFFERENCE.sample(difference.value, *labels)
            yield from catalog.COST_DIFFERENCE_LOW.if_defined(difference.low, *labels)
            yield from catalog.COST_DIFFERENCE_HIGH.if_defined(difference.high, *labels)


def _champion(cells: Mapping[int, Cells], monitor: Monitor, names: NameTable) -> int | None:
    if (chosen := monitor.champion) is not None:
        return next((version for version in cells if names.name(version) == chosen), None)
    served = {
        version: int(its.counts[(its.shadow == 0) & (its.group == 0)].sum())
        for version, its in cells.items()
        if version != POOL
    }
    # Between equals the older version, whose code is lower, holds the title.
    return max(sorted(v for v in served if served[v]), key=served.__getitem__, default=None)


def _compare(
    challenger: int, champion: int, cells: Mapping[int, Cells], monitor: Monitor
) -> tuple[str, comparison.Difference | None]:
    """Paired where either scored mostly the ids that the other served."""
    for follower, leader in [(challenger, champion), (champion, challenger)]:
        shared = cells[follower][cells[follower].group == leader]
        if 2 * shared.counts.sum() > cells[follower].counts.sum():
            decided = {follower: shared.decision, leader: shared.served_decision}
            return "paired", comparison.paired(
                shared.actual,
                decided[challenger],
                decided[champion],
                shared.counts,
                shared.sums,
                monitor.cost_matrix,
            )
    ours, theirs = (cells[version].confusion(monitor) for version in (challenger, champion))
    return "unpaired", comparison.unpaired(ours, theirs, monitor.cost_matrix)
