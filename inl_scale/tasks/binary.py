"""Two classes, of which one is the positive."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from inl_scale.config.tasks import TaskSettings
from inl_scale.tasks.binary_scores import RANKING_METRICS, BinaryLabels, best_thresholds
from inl_scale.tasks.calibration import log_of, platt_scaling
from inl_scale.tasks.multiclass import Multiclass, training_classes
from inl_scale.tasks.task import StoredLabels, Task
from inl_scale.tasks.truth import NO_AND_YES
from inl_scale.utils.errors import InputError


def _positive(classes: list[str], shares: np.ndarray, wanted: str | None) -> int:
    """The class that is asked for, or the one that says yes, or the rarer."""
    if wanted is not None:
        if wanted not in classes:
            raise InputError(f"--positive {wanted} is not a class of the training nodes: use {' or '.join(classes)}")
        return classes.index(wanted)
    lowered = [name.lower() for name in classes]
    for no, yes in NO_AND_YES:
        if set(lowered) == {no, yes}:
            return lowered.index(yes)
    return int(shares[1] <= shares[0])


class Binary(Multiclass):
    kind: str = "binary"
    positive: int
    thresholds: list[float] | None = None  # one, on the positive class's probability

    @classmethod
    def fit(cls, training: StoredLabels, settings: TaskSettings) -> Task:
        classes, shares = training_classes(training)
        return cls(
            classes=classes,
            class_shares=shares.tolist(),
            positive=_positive(classes, shares, settings.positive),
            metric=cls.checked_metric(settings.metric or "roc-auc"),
        )

    def calibrated(self, predictions: np.ndarray, targets: np.ndarray) -> Self:
        logits = log_of(predictions[:, 1:]) - log_of(predictions[:, :1])
        (slope,), (shift,) = platt_scaling(logits, targets[:, None] == 1, targets[:, None] < 2)
        return self.model_copy(update={"slope": [float(slope)] * 2, "shift": [0.0, float(shift)]})

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        says_yes = predictions[:, self.positive] >= np.array(self.thresholds or [0.5])
        return np.where(says_yes, self.positive, 1 - self.positive)

    @property
    def flagged_output(self) -> int:
        return self.positive

    def with_threshold(self, threshold: float) -> Self:
        return self.model_copy(update={"thresholds": [threshold]})

    def decision_rule(self) -> dict[str, Any]:
        return {"thresholds": {self.classes[self.positive]: (self.thresholds or [0.5])[0]}}

    def questions(self, predictions: np.ndarray, targets: np.ndarray, weight: np.ndarray) -> Iterator[BinaryLabels]:
        yield BinaryLabels(predictions[None, :, self.positive], targets[None] == self.positive, weight[None])

    def classes_in_f1(self, metric: str, occurring: np.ndarray) -> np.ndarray:
        return np.array([self.positive]) if metric == "f1" else occurring

    def tuned(self, predictions: np.ndarray, targets: np.ndarray) -> Self:
        questions = self.questions(predictions, targets, np.ones(len(targets)))
        return self.model_copy(update={"thresholds": best_thresholds(questions, self.metric)})

    @property
    def scores_decisions(self) -> bool:
        return self.metric not in RANKING_METRICS
