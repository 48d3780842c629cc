"""Pure functions from the history to findings. Their only state is the log of incidents."""
