"""Any number of labels for each node, each of which may be missing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.config.tasks import TaskSettings
from inl_scale.tasks.binary_scores import (
    RANKING_METRICS,
    BinaryLabels,
    best_thresholds,
    label_groups,
    mean_ranking_score,
)
from inl_scale.tasks.calibration import log_of, platt_scaling
from inl_scale.tasks.indicators import commonest
from inl_scale.tasks.task import StoredLabels, Task, listing, refuse_positive
from inl_scale.utils.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

_MOST_GROUPINGS = 16


class Multilabel(Task):
    metrics: ClassVar[tuple[str, ...]] = (*RANKING_METRICS, "accuracy", "f1", "macro-f1")
    stored_type: ClassVar[str] = "|i1"

    kind: str = "multilabel"
    class_shares: list[float]
    thresholds: list[float] | None = None

    @staticmethod
    def stores(values: np.ndarray) -> bool:
        return values.ndim == 2

    @staticmethod
    def known(values: np.ndarray) -> np.ndarray:
        return values.max(axis=1, initial=-1) >= 0

    @staticmethod
    def describe(labels: StoredLabels) -> dict[str, Any]:
        return {"class_counts": dict(zip(labels.classes, (labels.values == 1).sum(axis=0).tolist()))}

    @staticmethod
    def homophily(ours: np.ndarray, theirs: np.ndarray) -> float | None:
        """The mean Jaccard overlap of the two ends' labels."""
        both = ((ours == 1) & (theirs == 1)).sum(axis=1)
        either = ((ours == 1) | (theirs == 1)).sum(axis=1)
        return float((both[either > 0] / either[either > 0]).mean()) if either.any() else None

    @staticmethod
    def groupings(values: np.ndarray) -> list[np.ndarray]:
        return list(values.T[:_MOST_GROUPINGS])

    @staticmethod
    def named_groups(labels: StoredLabels) -> tuple[np.ndarray, list[str]]:
        """Group the nodes by their rarest label."""
        has = labels.values == 1
        rarest_first = np.argsort(has.sum(axis=0), kind="stable")
        rarest = rarest_first[has[:, rarest_first].argmax(axis=1)]
        return np.where(has.any(axis=1), rarest, -1), labels.classes

    @staticmethod
    def as_columns(labels: StoredLabels) -> tuple[list[str], np.ndarray]:
        return labels.classes, np.where(labels.values < 0, np.nan, labels.values)

    @classmethod
    def fit(cls, training: StoredLabels, settings: TaskSettings) -> Task:
        refuse_positive(settings, training, "multilabel")
        positives = (training.values == 1).sum(axis=0)
        shares = positives / (training.values >= 0).sum(axis=0).clip(min=1)
        outputs = np.flatnonzero(positives) if training.listed else np.arange(len(shares))
        if not len(outputs):
            raise InputError(f"every training node of {training.where} has an empty list of labels: check --label")
        return cls(
            classes=[training.classes[index] for index in outputs],
            class_shares=shares[outputs].tolist(),
            metric=cls.checked_metric(settings.metric or "roc-auc"),
        )

    def targets(self, labels: StoredLabels) -> np.ndarray:
        if not self.stores(labels.values):
            raise self.mismatch(labels, "a single one for each node")
        position = {name: index for index, name in enumerate(labels.classes)}
        columns = np.array([position.get(name, -1) for name in self.classes])
        if (columns < 0).all():
            raise self.mismatch(labels, listing(labels.classes))
        return np.where(columns >= 0, labels.values[:, columns], np.int8(-1))

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """The mean binary cross-entropy over a node's known labels."""
        from torch.nn.functional import softplus  # here, so that importing tables needs no torch

        known = (targets >= 0).to(outputs.dtype)
        yes = (targets == 1).to(outputs.dtype)
        weight = known / known.sum(dim=1, keepdim=True)
        if weights is not None:
            weight = weight * weights[1].where(targets == 1, weights[0])
        return (weight * (softplus(outputs, threshold=40) - yes * outputs)).sum(dim=1)

    @property
    def terms_in_the_loss(self) -> int:
        return len(self.classes)

    def class_weights(self) -> np.ndarray:
        """[2, labels]: of a no, and of a yes."""
        shares = np.array(self.class_shares)
        return 1 / (2 * np.stack([1 - shares, shares]).clip(min=1e-12))

    def predictions(self, outputs: Tensor) -> Tensor:
        return self.rescaled(outputs).sigmoid()

    def calibrated(self, predictions: np.ndarray, targets: np.ndarray) -> Self:
        slope = []
        shift = []
        for labels in label_groups(len(self.classes), len(targets)):
            logits = log_of(predictions[:, labels]) - log_of(1 - predictions[:, labels])
            own_slope, own_shift = platt_scaling(logits, targets[:, labels] == 1, targets[:, labels] >= 0)
            slope += own_slope.tolist()
            shift += own_shift.tolist()
        return self.model_copy(update={"slope": slope, "shift": shift})

    def recalibrate(self, predictions: Tensor) -> Tensor:
        return predictions if self.slope is None else self.predictions(predictions.logit(eps=1e-15))

    def constant_answer(self) -> np.ndarray:
        return np.array(self.class_shares)

    def constant_outputs(self) -> np.ndarray:
        shares = np.clip(self.class_shares, 1e-6, 1 - 1e-6)
        return np.log(shares / (1 - shares))

    def starting_outputs(self) -> np.ndarray:
        """Most labels are rare. Learning that through the hidden layers would drive most of their units to 0."""
        return self.constant_outputs()

    def curvature(self, outputs: Tensor) -> Tensor:
        chances = outputs.sigmoid()
        return chances * (1 - chances) / len(self.classes)

    def centred(self, targets: np.ndarray) -> np.ndarray:
        return super().centred(targets)[:, : self.centred_width]

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return predictions >= np.array(self.thresholds or [0.5])

    def with_threshold(self, threshold: float) -> Self:
        return self.model_copy(update={"thresholds": [threshold] * len(self.classes)})

    def drawn_targets(self, predictions: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return (random.random(predictions.shape) < predictions).astype(np.int8)

    def decision_rule(self) -> dict[str, Any]:
        return {"thresholds": dict(zip(self.classes, self.thresholds or [0.5] * len(self.classes)))}

    def questions(self, predictions: np.ndarray, targets: np.ndarray, weight: np.ndarray) -> Iterator[BinaryLabels]:
        for labels in label_groups(len(self.classes), len(targets)):
            truth = targets.T[labels]
            yield BinaryLabels(predictions.T[labels], truth == 1, weight * (truth >= 0))

    def score(
        self, predictions: np.ndarray, targets: np.ndarray, weight: np.ndarray | None = None, metric: str | None = None
    ) -> float | None:
        metric = metric or self.metric
        weight = np.ones(len(targets)) if weight is None else weight
        if metric in RANKING_METRICS:
            return mean_ranking_score(self.questions(predictions, targets, weight), metric)
        decided = self.decide(predictions)
        known = targets >= 0
        if metric == "accuracy":
            return float((weight @ (decided == targets)).sum() / (weight @ known).sum())
        hits = weight @ (decided & (targets == 1))
        claims = weight @ (decided & known) + weight @ (targets == 1)
        if metric == "f1":
            return float(2 * hits.sum() / max(claims.sum(), 1e-12))
        return float(np.mean(2 * hits / claims.clip(min=1e-12)))

    def tuned(self, predictions: np.ndarray, targets: np.ndarray) -> Self:
        questions = self.questions(predictions, targets, np.ones(len(targets)))
        return self.model_copy(update={"thresholds": best_thresholds(questions, self.metric)})

    @property
    def scores_decisions(self) -> bool:
        return self.metric not in RANKING_METRICS

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        """`prediction` joins a node's labels with semicolons."""
        decided = self.decide(predictions)
        offsets = np.concatenate([[0], decided.sum(axis=1).cumsum()])
        names = pa.ListArray.from_arrays(offsets, pa.array(self.classes).take(decided.nonzero()[1]))
        probabilities = {f"p_{name}": column for name, column in zip(self.classes, predictions.T)}
        return {"prediction": pc.binary_join(names, ";"), **probabilities}

    def indicators(self, targets: np.ndarray) -> np.ndarray:
        shares = np.array(self.class_shares)
        shown = commonest(shares)
        columns = np.where(targets[:, shown] < 0, shares[shown], targets[:, shown])
        return np.hstack([columns, np.ones((len(targets), 1))])
