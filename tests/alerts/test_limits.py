"""What the config's `alerts:` becomes in the scrape."""

import pytest
from pydantic import ValidationError

from tests.alerts.watch import NIGHTLY, Watch

LAST_1000 = {"name": "last1000", "pairs": 1000}


@pytest.mark.parametrize(
    ("keys", "long", "short"),
    [
        ({}, "24h", "1h"),
        ({"windows": ["1h", "24h", "all"]}, "24h", "1h"),
        ({"windows": ["7d", "5m", "1h"]}, "7d", "1h"),
        ({"windows": ["1h"]}, "1h", "1h"),
        ({"windows": ["all"]}, "all", "all"),
        ({"windows": [LAST_1000]}, "last1000", "last1000"),
        (NIGHTLY, "24h", "24h"),
        (NIGHTLY | {"windows": ["1h", "all"]}, "all", "all"),
        ({"windows": ["1h", "24h", "all"], "alerts": {"long_window": "all"}}, "all", "24h"),
        ({"alerts": {"long_window": "1h"}}, "1h", "5m"),
        ({"alerts": {"short_window": "5m"}}, "24h", "5m"),
    ],
)
def test_the_alert_windows_suit_those_of_the_monitor(keys, long, short):
    alerts = {"budget": 1} | keys.get("alerts", {})
    chosen = Watch(**keys | {"alerts": alerts}).series("evald_alert_window")
    assert set(chosen) == {("long", long), ("short", short)}


def test_budgets_and_floors_are_exported_only_where_set():
    assert not Watch().series("evald_cost_budget")
    watch = Watch(alerts={"budget": 0, "min_auc": 0.8, "min_recall": {"FRAUD": 0.7}})
    assert watch.series("evald_cost_budget") == {(): 0}
    assert watch.series("evald_roc_auc_floor") == {(): 0.8}
    assert watch.series("evald_recall_floor") == {("fraud",): 0.7}
    assert not watch.series("evald_precision_floor")


def test_batches_may_be_silent_for_longer():
    assert Watch(**NIGHTLY).series("evald_silence_limit_seconds") == {
        ("predictions",): 15 * 60,
        ("outcomes",): 36 * 3600,
    }


@pytest.mark.parametrize(
    ("alerts", "message"),
    [
        ({"short_window": "2m"}, "`alerts.short_window` names '2m', which is not one of 5m, 1h"),
        ({"min_recall": {"spam": 0.5}}, "`alerts.min_recall` names 'spam', which is not one of"),
        ({"min_auc": 80}, "less than or equal to 1"),
        ({"budget": float("nan")}, "budget"),
    ],
)
def test_a_limit_that_could_never_apply_is_refused(alerts, message):
    with pytest.raises(ValidationError, match=message):
        Watch(alerts=alerts)
