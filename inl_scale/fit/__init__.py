"""Fitting one run's model: its epochs or stages, validation and checkpoints."""
