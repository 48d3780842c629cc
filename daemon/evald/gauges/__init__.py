"""Pure functions from summaries, findings and the config to samples."""
