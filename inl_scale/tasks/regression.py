"""One number for each node."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from inl_scale.config.tasks import TaskSettings
from inl_scale.tasks.task import StoredLabels, Task, listing, refuse_positive
from inl_scale.utils.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

BINS = 5  # that stand in for classes
FURTHEST = 6  # deviations, for a label that serves as an input


def _cuts(values: np.ndarray) -> np.ndarray:
    """Between quantile bins. A bin holds the values above one cut and up to the next, and none is empty."""
    cuts = np.unique(np.quantile(values, np.arange(1, BINS) / BINS, method="lower"))
    cuts = cuts[cuts < values.max()]
    return cuts if len(cuts) else np.unique(values)[-2:-1]


def _numbers(labels: StoredLabels) -> np.ndarray:
    """Whole numbers may have been stored as classes."""
    if Regression.stores(labels.values):
        return labels.values
    try:
        if labels.values.ndim == 1:
            return np.array([*map(float, labels.classes), np.nan])[labels.values]
    except ValueError:
        pass
    raise InputError(f"the labels of {labels.where} are {listing(labels.classes)}, and a regression needs one number")


class Regression(Task):
    """The network gives (label - center) / scale."""

    metrics: ClassVar[tuple[str, ...]] = ("r2", "mae", "rmse")
    stored_type: ClassVar[str] = "<f8"

    kind: str = "regression"
    center: float
    scale: float
    cuts: list[float]
    noise: float = 0  # the root mean square error on validation

    @staticmethod
    def stores(values: np.ndarray) -> bool:
        return values.ndim == 1 and values.dtype.kind == "f"

    @staticmethod
    def known(values: np.ndarray) -> np.ndarray:
        return ~np.isnan(values)

    @staticmethod
    def describe(labels: StoredLabels) -> dict[str, Any]:
        quartiles = np.quantile(labels.values, [0, 0.25, 0.5, 0.75, 1]).tolist() if len(labels.values) else []
        return {"class_counts": {}, "label_quartiles": quartiles}

    @staticmethod
    def homophily(ours: np.ndarray, theirs: np.ndarray) -> float | None:
        """The correlation between the two ends."""
        return float(np.corrcoef(ours, theirs)[0, 1]) if ours.std() and theirs.std() else None

    @staticmethod
    def groupings(values: np.ndarray) -> list[np.ndarray]:
        known = ~np.isnan(values)
        cuts = _cuts(values[known]) if known.any() else np.empty(0)
        return [np.where(known, np.searchsorted(cuts, values), -1)]

    @staticmethod
    def named_groups(labels: StoredLabels) -> tuple[np.ndarray, list[str]]:
        (bins,) = Regression.groupings(labels.values)
        members = [labels.values[bins == each] for each in range(bins.max(initial=-1) + 1)]
        return bins, [f"{values.min():.3g} to {values.max():.3g}" for values in members]

    @staticmethod
    def as_columns(labels: StoredLabels) -> tuple[list[str], np.ndarray]:
        return ["label"], labels.values[:, None]

    @classmethod
    def fit(cls, training: StoredLabels, settings: TaskSettings) -> Task:
        refuse_positive(settings, training, "a regression")
        if settings.class_weight != "none":
            raise InputError(
                f"{training.where} is a regression: drop --class-weight or --method self-training, which need classes"
            )
        values = _numbers(training)
        if values.min() == values.max():
            raise InputError(f"every training node of {training.where} has the label {values[0]:g}: it must vary")
        return cls(
            classes=["prediction"],
            metric=cls.checked_metric(settings.metric or "r2"),
            center=values.mean(),
            scale=values.std(),
            cuts=_cuts(values).tolist(),
        )

    def targets(self, labels: StoredLabels) -> np.ndarray:
        return _numbers(labels)

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """The squared error; or for `mae` the absolute error, rounded off near 0, whose best answer is a median."""
        error = (outputs - self.as_outputs(targets, outputs))[:, 0]
        return (error.square() + 0.01).sqrt() if self.metric == "mae" else error.square()

    def as_outputs(self, targets: Tensor, outputs: Tensor) -> Tensor:
        return ((targets - self.center) / self.scale).to(outputs.dtype)[:, None]

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.double() * self.scale + self.center

    def module_outputs(self, outputs: Tensor) -> Tensor:
        return self.predictions(outputs)

    def calibrated(self, predictions: np.ndarray, targets: np.ndarray) -> Self:
        return self.model_copy(update={"noise": self.score(predictions, targets, metric="rmse")})

    def drawn_targets(self, predictions: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return random.normal(predictions[:, 0], self.noise)

    def label_deviations(self) -> np.ndarray:
        return np.array([self.scale])

    def describe_prediction(self, predictions: np.ndarray, output: int) -> str:
        return f"predicted {predictions[0, 0]:.4g}"

    def continuing(self, earlier: Task) -> Self:
        return super().continuing(earlier).model_copy(update=earlier.model_dump(include={"center", "scale"}))

    def constant_answer(self) -> np.ndarray:
        return np.array([self.center])

    def constant_outputs(self) -> np.ndarray:
        return np.zeros(1)

    def curvature(self, outputs: Tensor) -> Tensor:
        return outputs.new_full(outputs.shape, 2.0)

    def centred(self, targets: np.ndarray) -> np.ndarray:
        return ((targets[:, None] - self.center) / self.scale).clip(-FURTHEST, FURTHEST)

    def score(
        self, predictions: np.ndarray, targets: np.ndarray, weight: np.ndarray | None = None, metric: str | None = None
    ) -> float | None:
        metric = metric or self.metric
        errors = predictions[:, 0] - targets
        if metric == "mae":
            return float(np.average(np.abs(errors), weights=weight))
        mean_square = np.average(errors**2, weights=weight)
        if metric == "rmse":
            return float(np.sqrt(mean_square))
        if targets.min() == targets.max():
            return None
        variance = np.average((targets - np.average(targets, weights=weight)) ** 2, weights=weight)
        return float(1 - mean_square / variance)

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        return {"prediction": predictions[:, 0]}

    def as_classes(self, targets: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.cuts, targets)

    def indicators(self, targets: np.ndarray) -> np.ndarray:
        return np.eye(len(self.cuts) + 1)[self.as_classes(targets)]
