"""Settings of EERM's editors."""

from __future__ import annotations

from inl_scale.settings import Settings, setting


class EermSettings(Settings):
    flips: int = setting(5, "edge flips that an eerm editor draws for a node", ge=1)
    editor_steps: int = setting(1, "steps of eerm's editors before each step of the model", ge=0)
    editor_lr: float = setting(0.005, "learning rate of eerm's editors", gt=0)
