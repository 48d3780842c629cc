"""Several processes that share the monitors. docs/cluster.md says how it fits together."""
