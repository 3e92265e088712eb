"""The loop, the step, checkpoints and the run folder."""
