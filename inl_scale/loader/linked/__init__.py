"""Sampling linked tables: a tree for each task row, as of its own time."""
