"""The sparse pair, fused activations and collectives."""
