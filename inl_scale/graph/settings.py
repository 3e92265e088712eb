"""Settings of how a model reads a store's features."""

from __future__ import annotations

from typing import Literal

from inl_scale.settings import setting
from inl_scale.tasks.settings import TaskSettings


class SchemaSettings(TaskSettings):
    scaling: Literal["standard", "quantile"] = setting("standard", "by mean and deviation, or by rank in training")
    degree_features: bool = setting(False, "add each node's log degree, and a summary of its neighbours'")
