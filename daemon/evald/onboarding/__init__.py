"""From a sample of real events to a config that is known to work."""
