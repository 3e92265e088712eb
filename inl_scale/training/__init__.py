"""Training one model: its steps, its epochs and its state."""
