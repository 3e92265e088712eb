"""Training one model: its loop, its epochs or stages, its validation and its checkpoints."""
