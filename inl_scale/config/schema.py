"""Settings of how data becomes a store, and of how a model reads its features."""

from __future__ import annotations

from typing import Literal

from inl_scale.config.base import setting
from inl_scale.config.tasks import TaskChoice, TaskSettings


class SchemaSettings(TaskSettings):
    title = "Data and task"
    scaling: Literal["standard", "quantile"] = setting("standard", "by mean and deviation, or by rank in training")
    degree_features: Literal["relative", "all"] | None = setting(
        None, "read a node's degree only relative to its neighbours', or as it is too"
    )


class ReadingSettings(TaskChoice):
    """The flags of an import that a training command takes too, for DATA that is not yet a store."""

    title = "Data and task"
    directed: bool = setting(False, "pass messages only from source to target")
    edge_summaries: bool | None = setting(
        None,
        "make node features of the numeric edge columns and of repeated edges (default: if there are such columns)",
    )
