"""The config file: its models, and reading it."""
