"""Settings of how long candidates train, and how they are judged and kept."""

from __future__ import annotations

from inl_scale.settings import Settings, setting


class FitSettings(Settings):
    epochs: int = setting(100, "most passes over the training nodes", ge=1)
    patience: int = setting(20, "stop after this many epochs with no better validation score; 0: never", ge=0)
    standardize_domains: bool = setting(False, "when scoring, match each domain's features to training's")
    checkpoint_epochs: int = setting(1, "epochs between checkpoints", ge=1)
    checkpoint_seconds: float = setting(600, "seconds between checkpoints within an epoch", ge=0)
    keep_checkpoints: int = setting(3, "checkpoints to keep", ge=1)
