"""Exact layer-by-layer prediction, and metrics."""
