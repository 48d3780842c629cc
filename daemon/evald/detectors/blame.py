"""What a rise has cost so far, and where it lies. A part is named only on evidence of its own."""

from collections.abc import Mapping

import numpy as np

from evald.config.monitor import Monitor
from evald.decode.columns import name_digest
from evald.detectors.incidents import Blame, Incident
from evald.detectors.scan import Scan
from evald.detectors.usual_errors import ANY, UsualErrors
from evald.join.changes import Floats
from evald.summaries.history.history import History
from evald.summaries.history.sums import Sums, grouped, select
from evald.summaries.history.tables import SLICE_ERRORS

_BEYOND_CHANCE = 3.5  # standard errors
_NEW_VERSION = 0.1  # it served less than this share of the past


def blame(
    history: History,
    monitor: Monitor,
    usual: UsualErrors,
    incident: Incident,
    edge: int,
    names: Mapping[int, str],
) -> Blame:
    scan = Scan.since(incident.onset, edge)
    gathered = usual.gather(scan)
    tallies = {
        scope: usual.tally(evidence, is_generous=False) for scope, evidence in gathered.items()
    }
    seen = {scope: tally.seen[:, 0, 0] for scope, tally in tallies.items()}
    expected = {scope: tally.expected[:, 0, 0] for scope, tally in tallies.items()}

    excess = (seen[None] - expected[None]) * usual.loss_each
    cell = _cell(usual, excess)
    counter = 0 if cell is None else usual.counters.index((cell, 0))
    if incident.counter[1] and incident.counter in usual.counters:
        counter = usual.counters.index(incident.counter)
    parts = {s: (seen[s][counter], expected[s][counter]) for s in gathered if s is not None}
    version = (
        _carrier(parts, usual.burstiness[counter]) if parts else _newcomer(usual, scan, history)
    )

    def over_usual(scope: int | None) -> float:
        cells = [at for at, (own, _) in enumerate(usual.counters) if own != ANY]
        due = expected[scope] * usual.loss_each
        return float(usual.loss(gathered[scope])[0, 0] - max(due[0], due[cells].sum()))

    scope = version if version in gathered else None
    share_in = expected[scope][0] * usual.loss_each[0]
    found = Blame(excess_cost=over_usual(None))
    if share_in > 0:
        found.rise = over_usual(scope) / share_in * usual.loss_of_an_event
    found.version = None if version is None else names.get(version, names[0])
    if cell is not None:
        actual, decision = divmod(cell, usual.losses.decisions)
        found.actual, found.predicted = monitor.classes[actual], monitor.all_decisions[decision]

    before, during = (
        _errors(usual, span.read(history, SLICE_ERRORS), cell) for span in (usual.past, scan)
    )
    due = float(expected[None][0 if cell is None else usual.counters.index((cell, 0))])
    for dimension in monitor.slices:
        then, now = (_by_value(rows, dimension) for rows in (before, during))
        total, usual_total = sum(now.values()), sum(then.values())
        shares = {value: (then.get(value, 0) + 0.5) / (usual_total + 1) for value in now}
        parts = {value: (now[value], shares[value] * due) for value in now}
        parts[-1] = (0, due * (1 - sum(shares.values())))
        burst = usual.burstiness[counter] * (1 + total / max(usual_total, 1)) ** 0.5
        if usual_total and (value := _carrier(parts, burst)) is not None:
            found.slices[dimension] = (names.get(value, names[0]), now[value] / total)
    return found


def _cell(usual: UsualErrors, excess: Floats) -> int | None:
    """The one with most of the excess. Larger amounts belong to the cell priced by them."""
    by_cell = {
        cell: max(x, 0) for (cell, _), x in zip(usual.counters, excess, strict=True) if cell != ANY
    }
    large = [x for (_, octave), x in zip(usual.counters, excess, strict=True) if octave]
    by_amount = np.flatnonzero(usual.losses.is_by_amount).tolist()
    if large and len(by_amount) == 1:
        by_cell[by_amount[0]] = max(by_cell.get(by_amount[0], 0), *large)
    whole = max(sum(by_cell.values()), excess[0], *large)
    return next((cell for cell, x in by_cell.items() if x > 0.6 * whole > 0), None)


def _carrier(parts: Mapping[int, tuple[float, float]], burstiness: float) -> int | None:
    """Of parts as (seen, expected), the one with most of the excess and far more than its share."""
    seen, expected = np.array(list(parts.values()), float).T
    if seen.sum() <= expected.sum() or expected.sum() <= 0:
        return None
    share, excess = (expected / expected.sum()).clip(1e-9, 1), seen - expected
    error = np.sqrt(burstiness * (seen.sum() * share * (1 - share) + 1))
    is_guilty = (seen - share * seen.sum() > _BEYOND_CHANCE * error) & (excess > excess.sum() / 2)
    return list(parts)[int(is_guilty.argmax())] if is_guilty.any() else None


def _newcomer(usual: UsualErrors, scan: Scan, history: History) -> int | None:
    """A version that serves alone is named if it is new, as it is then what has changed."""
    versions = usual.gather(scan)[None].labels["version"]
    if not len(versions):
        return None
    before = usual.versions["count"] @ (usual.versions["version"] == versions[0])
    return int(versions[0]) if before < _NEW_VERSION * usual.versions["count"].sum() else None


def _errors(usual: UsualErrors, rows: Sums, cell: int | None) -> Sums:
    rows = usual.losses.priced(rows)
    return select(
        rows, usual.losses.is_costly[rows["cell"]] if cell is None else rows["cell"] == cell
    )


def _by_value(rows: Sums, dimension: str) -> dict[int, float]:
    own = grouped(select(rows, rows["dimension"] == name_digest(dimension)), ["value"], ["count"])
    return dict(zip(own["value"].tolist(), own["count"].tolist(), strict=True))
