"""What only a model on linked tables does after training: omissions in its trees, and recommendations."""
