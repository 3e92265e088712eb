"""Step plans, samplers and the loader."""
