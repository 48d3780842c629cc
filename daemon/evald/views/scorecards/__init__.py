"""How each version is doing in each window: one summary, and the figures read from it."""
