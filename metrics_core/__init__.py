"""The arithmetic of online evaluation."""
