"""One class for each node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from inl_scale.config.tasks import TaskSettings
from inl_scale.tasks.binary_scores import RANKING_METRICS, BinaryLabels, label_groups, mean_ranking_score
from inl_scale.tasks.calibration import log_of, temperature_scaling
from inl_scale.tasks.indicators import MOST_INDICATORS, commonest
from inl_scale.tasks.task import StoredLabels, Task, listing, refuse_positive
from inl_scale.tasks.truth import respelt
from inl_scale.utils.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


def training_classes(training: StoredLabels) -> tuple[list[str], np.ndarray]:
    """The classes that occur, and their shares."""
    present, counts = np.unique(training.values, return_counts=True)
    classes = [training.classes[index] for index in present]
    if len(classes) < 2:
        raise InputError(
            f"every training node of {training.where} has the label '{classes[0]}': training needs two classes"
        )
    return classes, counts / counts.sum()


class Multiclass(Task):
    metrics: ClassVar[tuple[str, ...]] = ("accuracy", "macro-f1", "f1", *RANKING_METRICS)
    stored_type: ClassVar[str] = "<i4"

    kind: str = "multiclass"
    class_shares: list[float]
    balanced: bool = False  # it was trained as if the classes were equally common, and decides so

    @staticmethod
    def stores(values: np.ndarray) -> bool:
        return values.ndim == 1 and values.dtype.kind in "iub"

    @staticmethod
    def known(values: np.ndarray) -> np.ndarray:
        return values >= 0

    @staticmethod
    def describe(labels: StoredLabels) -> dict[str, Any]:
        counts = np.bincount(labels.values, minlength=len(labels.classes))
        return {"class_counts": dict(zip(labels.classes, counts.tolist()))}

    @staticmethod
    def homophily(ours: np.ndarray, theirs: np.ndarray) -> float | None:
        """The share of edges whose ends have the same class."""
        return float((ours == theirs).mean())

    @staticmethod
    def groupings(values: np.ndarray) -> list[np.ndarray]:
        return [values]

    @staticmethod
    def as_columns(labels: StoredLabels) -> tuple[list[str], np.ndarray]:
        shown = np.arange(max(1, min(len(labels.classes), MOST_INDICATORS)))
        columns = np.where(labels.values[:, None] < 0, np.nan, labels.values[:, None] == shown)
        return [f"label={name}" for name in labels.classes[: len(shown)] or [""]], columns

    @classmethod
    def fit(cls, training: StoredLabels, settings: TaskSettings) -> Task:
        refuse_positive(settings, training, "multiclass")
        classes, shares = training_classes(training)
        default = "macro-f1" if shares.max() > 0.5 else "accuracy"  # never one that a constant answer wins
        return cls(
            classes=classes,
            class_shares=shares.tolist(),
            metric=cls.checked_metric(settings.metric or default),
            balanced=settings.class_weight == "balanced",
        )

    def targets(self, labels: StoredLabels) -> np.ndarray:
        """A class that training never saw gets a number beyond the model's own."""
        if not self.stores(labels.values):
            raise self.mismatch(labels, "not one class for each node")
        classes = respelt(labels.classes, like=self.classes)
        if classes and not set(classes) & set(self.classes):
            raise self.mismatch(labels, listing(classes))
        number = {name: index for index, name in enumerate(dict.fromkeys([*self.classes, *classes]))}
        return np.array([*(number[name] for name in classes), -1])[labels.values]

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        from torch.nn.functional import cross_entropy  # here, so that importing tables needs no torch

        return cross_entropy(outputs, targets, weights, reduction="none")

    def class_weights(self) -> np.ndarray:
        return 1 / (len(self.classes) * np.array(self.class_shares))

    def predictions(self, outputs: Tensor) -> Tensor:
        return self.rescaled(outputs).softmax(dim=1)

    def calibrated(self, predictions: np.ndarray, targets: np.ndarray) -> Self:
        seen = targets < len(self.classes)
        shift = np.log(self.class_shares) if self.balanced else np.zeros(len(self.classes))
        slope = temperature_scaling(log_of(predictions[seen]), shift, targets[seen])
        return self.model_copy(update={"slope": [slope] * len(self.classes), "shift": shift.tolist()})

    def as_member(self) -> Self:
        return self.model_copy(update={"balanced": False})

    def recalibrate(self, predictions: Tensor) -> Tensor:
        return predictions if self.slope is None else self.predictions(predictions.clamp(min=1e-15).log())

    def constant_answer(self) -> np.ndarray:
        return np.array(self.class_shares)

    def constant_outputs(self) -> np.ndarray:
        return np.log(self.class_shares)

    def curvature(self, outputs: Tensor) -> Tensor:
        # The outputs move together and have one degree of freedom too many (Friedman, 2001).
        chances = outputs.softmax(dim=1)
        return chances * (1 - chances) * len(self.classes) / (len(self.classes) - 1)

    def drawn_targets(self, predictions: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return (predictions.cumsum(axis=1)[:, :-1] < random.random((len(predictions), 1))).sum(axis=1)

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return (predictions / np.exp(self.shift) if self.shift and self.balanced else predictions).argmax(axis=1)

    def questions(self, predictions: np.ndarray, targets: np.ndarray, weight: np.ndarray) -> Iterator[BinaryLabels]:
        for classes in label_groups(len(self.classes), len(targets)):
            yield BinaryLabels(predictions.T[classes], targets == classes[:, None], weight[None])

    def score(
        self, predictions: np.ndarray, targets: np.ndarray, weight: np.ndarray | None = None, metric: str | None = None
    ) -> float | None:
        metric = metric or self.metric
        weight = np.ones(len(targets)) if weight is None else weight
        if metric in RANKING_METRICS:
            return mean_ranking_score(self.questions(predictions, targets, weight), metric)
        decided = self.decide(predictions)
        if metric == "accuracy":
            return float(np.average(decided == targets, weights=weight))
        count = max(len(self.classes), targets.max() + 1)
        hits = np.bincount(targets, weight * (decided == targets), count)
        claims = np.bincount(targets, weight, count) + np.bincount(decided, weight, count)
        f1_by_class = 2 * hits / claims.clip(min=1e-300)
        return float(f1_by_class[self.classes_in_f1(metric, claims > 0)].mean())

    def classes_in_f1(self, metric: str, occurring: np.ndarray) -> np.ndarray:
        return occurring

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        probabilities = {f"p_{name}": column for name, column in zip(self.classes, predictions.T)}
        return {"prediction": pa.array(self.classes).take(self.decide(predictions)), **probabilities}

    def indicators(self, targets: np.ndarray) -> np.ndarray:
        shares = np.array(self.class_shares)
        shown = commonest(shares)
        seen = (targets >= 0) & (targets < len(shares))
        columns = np.where(seen[:, None], targets[:, None] == shown, shares[shown])
        if len(shown) == len(shares):
            return columns
        return np.hstack([columns, 1 - columns.sum(axis=1, keepdims=True)])
