"""The store and the checkpoint."""
