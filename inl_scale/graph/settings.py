"""Settings of how a model reads a store's features."""

from __future__ import annotations

from typing import Literal

from inl_scale.settings import setting
from inl_scale.tasks.settings import TaskSettings


class SchemaSettings(TaskSettings):
    scaling: Literal["standard", "quantile"] = setting("standard", "by mean and deviation, or by rank in training")
    degree_features: Literal["relative", "all"] | None = setting(
        None, "read a node's degree only relative to its neighbours', or as it is too"
    )
