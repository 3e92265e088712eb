"""Settings of what is predicted, and how it is scored."""

from __future__ import annotations

from typing import Literal

from inl_scale.config.base import Settings, setting

MetricName = Literal["accuracy", "roc-auc", "average-precision", "f1", "macro-f1", "r2", "mae", "rmse"]
ERROR_METRICS = ("mae", "rmse")  # in the label's own unit, and lower is better


def merit(score: float, metric: str) -> float:
    """A score, with the sign that makes higher better."""
    return -score if metric in ERROR_METRICS else score


class TaskChoice(Settings):
    title = "Data and task"
    task: Literal["regression"] | None = setting(None, "take whole-number labels as quantities, not as classes")


class TaskSettings(TaskChoice):
    title = "Data and task"
    metric: MetricName | None = setting(None, "score for selection and results (default: by the task)")
    positive: str | None = setting(None, "the positive class of a binary task")
    class_weight: Literal["none", "balanced"] = setting("none", "weigh classes by their rarity")
