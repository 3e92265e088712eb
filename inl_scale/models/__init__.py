"""Backbones, masks and the predictor."""
