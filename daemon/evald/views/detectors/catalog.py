"""The metrics of the detectors, and the limits from `alerts:` that the rules read."""

from evald.snapshot import Metric

# Spikes
COST_SPIKE = Metric("evald_cost_spike", "1 from the start of a cost spike to its end.")
SPIKE_EVIDENCE = Metric(
    "evald_cost_spike_evidence", "Evidence of a rise that matters in money. A spike starts at 1."
)
CELL_EVIDENCE = Metric(
    "evald_cell_spike_evidence",
    "Evidence that the cell's count has risen, whatever that costs. 1 is beyond doubt.",
    ("actual", "predicted"),
)
SPIKE_RISE = Metric(
    "evald_cost_spike_rise",
    "During a spike, the cost that it adds to an event. A label is * where it is not confined.",
    ("version", "actual", "predicted"),
)
SPIKE_SLICE = Metric(
    "evald_cost_spike_slice",
    "During a spike, the share of costly pairs in the slice that carries it.",
    ("dimension", "value"),
)
USUAL_COST = Metric("evald_usual_cost", "Learned cost of a served event, spikes left out.")

# With a default label
REPORTS = Metric("evald_reports", "Labels reported for served predictions.", ("window",))
REPORT_COST = Metric("evald_report_cost", "What those reports cost.", ("window",))
EXPECTED_REPORTS = Metric(
    "evald_expected_reports", "Reports expected from past predictions and delays.", ("window",)
)
EXPECTED_REPORT_COST = Metric(
    "evald_expected_report_cost", "What the expected reports would cost.", ("window",)
)

# Drift
DRIFT = Metric(
    "evald_drift", "1 or -1 for a day after a lasting rise or fall is found, else 0.", ("signal",)
)
DRIFT_CHANGE = Metric(
    "evald_drift_change", "Meanwhile, the mean after the change less that before.", ("signal",)
)

# Outcomes that find no prediction
ORPHAN_RATIO = Metric("evald_orphan_ratio", "Share of recent outcomes that found no prediction.")
ORPHAN_LIMIT = Metric(
    "evald_orphan_ratio_limit", "The share allowed, which is higher after a start or a gap."
)

# From the config
ALERT_WINDOW = Metric(
    "evald_alert_window",
    "1 for the window that the rules take as short or long.",
    ("role", "window"),
)
BUDGET = Metric("evald_cost_budget", "What a served event may cost, on average.")
AUC_FLOOR = Metric("evald_roc_auc_floor", "The least AUC allowed.")
PRECISION_FLOOR = Metric("evald_precision_floor", "The least precision allowed.", ("class",))
RECALL_FLOOR = Metric("evald_recall_floor", "The least recall allowed.", ("class",))
COST_GAP_LIMIT = Metric(
    "evald_cost_gap_ratio_limit", "How far predicted and realised cost may part, as a share."
)
SILENCE_LIMIT = Metric(
    "evald_silence_limit_seconds", "How long the stream may bring nothing.", ("stream",)
)
LAG_LIMIT = Metric("evald_lag_limit_seconds", "How far the clock may fall behind.")
REJECTED_LIMIT = Metric("evald_rejected_ratio_limit", "The share of events that may be rejected.")
