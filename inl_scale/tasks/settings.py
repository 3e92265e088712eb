"""Settings of what is predicted, and how it is scored."""

from __future__ import annotations

from typing import Literal

from inl_scale.settings import Settings, setting

MetricName = Literal["accuracy", "roc-auc", "average-precision", "f1", "macro-f1"]


class TaskSettings(Settings):
    metric: MetricName | None = setting(None, "score for selection and results (default: by the task)")
    positive: str | None = setting(None, "the positive class of a binary task")
    class_weight: Literal["none", "balanced"] = setting("none", "weigh classes by their rarity")
