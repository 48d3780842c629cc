"""A snapshot as Prometheus text, JSON, a table or a page."""
