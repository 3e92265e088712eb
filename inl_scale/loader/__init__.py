"""The loader, with its plans, its samplers and what it samples from."""
