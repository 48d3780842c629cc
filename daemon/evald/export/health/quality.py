"""The notices of the rule group `evald-quality`: budgets, floors and drift."""

from collections.abc import Iterator

from evald.export.health.notice import Notice, Report, at, flagged, notice, number
from metrics_core import MATURE

_LEAST_PAIRS = 100
_LEAST_OF_A_CLASS = 30
_ESTIMATED_AUC_BOUND = 0.01
_RATE_ALERTS = {"precision": "EvaldPrecisionBelowFloor", "recall": "EvaldRecallBelowFloor"}


def alert_window(report: Report, role: str) -> str:
    windows = report.get("windows", {}).items()
    return next((name for name, own in windows if role in own.get("alert_window", {})), "")


def paid_cost(report: Report, window: str) -> tuple[float, bool]:
    """Of a served event, and whether that is an estimate. It is NaN while pairs are lopsided."""
    paid = report.get("windows", {}).get(window, {})
    is_estimated = _is_immature(paid) and (
        "paid_estimated_cost" in paid or _is_lopsided(report, paid)
    )
    return at(paid, "paid_estimated_cost" if is_estimated else "paid_expected_cost"), is_estimated


def quality_notices(report: Report) -> Iterator[Notice]:
    has_lopsided_feed = report.get("labels_one_sided") or flagged(report, "decision_unlabelled")
    if not (has_lopsided_feed or at(report, "orphan_ratio") > at(report, "orphan_ratio_limit")):
        # A measured figure and its estimate may both be past a limit, which is one notice.
        yield from {(each.alert, subject): each for subject, each in _past_limits(report)}.values()
    for signal, direction in report.get("drift", {}).items():
        if direction if signal == "score" else direction > 0 and not has_lopsided_feed:
            change = "rise" if direction > 0 else "fall"
            yield notice("EvaldDrift", f"A lasting {change} in {signal.replace('_', ' ')}.")
    for version in flagged(report, "score_drift"):
        detail = f"Those of {version} over the last day are unlike its past."
        yield notice("EvaldScoresDrifted", detail)


def _is_immature(paid: Report) -> bool:
    return at(paid, "label_maturity") < MATURE


def _is_lopsided(report: Report, paid: Report) -> bool:
    """With a default label the pairs are settled, and `labels_one_sided` is absent."""
    return _is_immature(paid) and "labels_one_sided" in report


def _past_limits(report: Report) -> Iterator[tuple[object, Notice]]:
    window = alert_window(report, "long")
    paid = report.get("windows", {}).get(window, {})
    is_seen = at(paid, "window_observed_ratio") >= 0.5 or "window_capacity" in paid
    is_judged = (
        is_seen and at(paid, "paid_pairs") >= _LEAST_PAIRS and not _is_lopsided(report, paid)
    )
    if is_judged:
        cost = at(paid, "paid_expected_cost")
        low = cost - 3 * at(paid, "paid_expected_cost_stderr")
        yield from _cost(report, window, cost, low, at(paid, "paid_baseline_cost"))
    if _is_immature(paid):
        names = ["cost", "cost_low", "baseline_cost"]
        yield from _cost(report, window, *(at(paid, f"paid_estimated_{name}") for name in names))
    for version, figures in report["versions"].items():
        if at(report, "version_shadow", version) == 1:
            continue
        own = figures["windows"].get(window, {})
        if is_judged and at(own, "pairs") >= _LEAST_PAIRS:
            yield from _floors(report, version, own, "")
            realised = at(own, "pairs_realised_cost")
            margin = 3 * at(own, "pairs_cost_gap_stderr")
            yield from _gap(report, version, realised, at(own, "pairs_predicted_cost"), margin)
        if _is_immature(paid) and sum(own.get("predictions", {}).values()) >= _LEAST_PAIRS:
            yield from _floors(report, version, own, "estimated_")
            estimate = at(own, "estimated_cost")
            margin = at(own, "estimated_cost_high") - estimate
            yield from _gap(report, version, estimate, at(own, "predicted_cost"), margin)


def _cost(
    report: Report, window: str, cost: float, low: float, baseline: float
) -> Iterator[tuple[object, Notice]]:
    budget, short = (
        at(report, "cost_budget"),
        report["windows"].get(alert_window(report, "short"), {}),
    )
    is_estimated = _is_immature(short) and "paid_estimated_cost" in short
    lately = at(short, "paid_estimated_cost" if is_estimated else "paid_expected_cost")
    costs = f"A served event costs {number(cost)} over {window}"
    if low > budget and lately > budget:
        yield None, notice("EvaldCostOverBudget", f"{costs}, and the budget is {number(budget)}.")
    if low > baseline:
        detail = f"{costs}, and one decision for all would cost {number(baseline)}."
        yield None, notice("EvaldWorseThanConstant", detail)


def _floors(
    report: Report, version: str, own: Report, prefix: str
) -> Iterator[tuple[object, Notice]]:
    def below(alert: str, name: str, value: float, floor: float) -> tuple[object, Notice]:
        detail = f"It is {value:.3f} for {name} in version {version}, and the floor is {floor:g}."
        return (version, name), notice(alert, detail)

    for metric, alert in _RATE_ALERTS.items():
        for name, floor in report.get(f"{metric}_floor", {}).items():
            value = at(own, prefix + metric, name)
            if value + 3 * at(own, f"{prefix}{metric}_stderr", name) < floor:
                yield below(alert, name, value, floor)
    floor = at(report, "roc_auc_floor")
    for name, value in own.get(f"{prefix}roc_auc", {}).items():
        bound = _ESTIMATED_AUC_BOUND if prefix else at(own, "roc_auc_error_bound", name)
        is_below = value + bound + 3 * at(own, "roc_auc_stderr", name) < floor
        if is_below and _has_enough_for_auc(own, name, is_estimated=bool(prefix)):
            yield below("EvaldAucBelowFloor", name, value, floor)


def _has_enough_for_auc(own: Report, name: str, is_estimated: bool) -> bool:
    weights = {actual: sum(row.values()) for actual, row in own.get("confusion", {}).items()}
    if is_estimated:
        return all(weight >= _LEAST_OF_A_CLASS for weight in weights.values())
    total, weight = sum(weights.values()), weights.get(name, 0)
    rarer = min(weight, total - weight)
    return bool(total and rarer * at(own, "effective_pairs") / total >= _LEAST_OF_A_CLASS)


def _gap(
    report: Report, version: str, realised: float, predicted: float, margin: float
) -> Iterator[tuple[object, Notice]]:
    if abs(realised - predicted) - margin > abs(realised) * at(report, "cost_gap_ratio_limit"):
        detail = f"Version {version} predicts {number(predicted)}, and costs {number(realised)}."
        yield version, notice("EvaldPredictedCostGap", detail)
