"""Adds the join's changes into windows and history. It judges nothing and names no gauge."""
