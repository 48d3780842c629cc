"""Streaming online evaluation: predictions and outcomes in, Prometheus gauges out."""
