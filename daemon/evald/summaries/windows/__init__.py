"""Any additive summary, kept over each window of a monitor and for each version."""
