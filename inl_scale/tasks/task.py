"""What every task is.

Stored labels are those of a store. Targets are the same in the model's own numbering. Outputs are what a network
gives, and predictions what a user gets: probabilities, or numbers. Both are [nodes, outputs].
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel

from inl_scale.tasks.indicators import MOST_INDICATORS
from inl_scale.utils.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from inl_scale.config.tasks import TaskSettings


@dataclass(frozen=True)
class StoredLabels:
    values: np.ndarray
    classes: list[str]
    where: str  # for messages
    listed: bool = False  # they came as lists, so that a class exists only where some node has it


class Task(BaseModel):
    metrics: ClassVar[tuple[str, ...]]
    stored_type: ClassVar[str]

    kind: str
    classes: list[str]  # the name of each output
    metric: str
    slope: list[float] | None = None  # of the calibration: outputs become slope * outputs + shift
    shift: list[float] | None = None

    # Stored labels, before any model exists.

    @staticmethod
    def stores(values: np.ndarray) -> bool:
        """Return whether stored labels of this type and shape are this task's."""
        raise NotImplementedError

    @staticmethod
    def known(values: np.ndarray) -> np.ndarray:
        """A mask of the nodes that have a label."""
        raise NotImplementedError

    @staticmethod
    def describe(labels: StoredLabels) -> dict[str, Any]:
        """Figures for `info`, with `class_counts` among them."""
        raise NotImplementedError

    @staticmethod
    def homophily(ours: np.ndarray, theirs: np.ndarray) -> float | None:
        """Return how alike the labels at the two ends of some edges are. All of them must be known."""
        raise NotImplementedError

    @staticmethod
    def groupings(values: np.ndarray) -> list[np.ndarray]:
        """The labels as one or more columns of class numbers, with -1 for missing."""
        raise NotImplementedError

    @staticmethod
    def named_groups(labels: StoredLabels) -> tuple[np.ndarray, list[str]]:
        """Return a group for each node, or -1, and the groups' names, for pictures."""
        return labels.values, labels.classes

    @staticmethod
    def as_columns(labels: StoredLabels) -> tuple[list[str], np.ndarray]:
        """The labels as named columns of numbers, with NaN for missing."""
        raise NotImplementedError

    @classmethod
    def fit(cls, training: StoredLabels, settings: TaskSettings) -> Task:
        raise NotImplementedError

    # A fitted task.

    def targets(self, labels: StoredLabels) -> np.ndarray:
        raise NotImplementedError

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """Return each node's loss. `weights` are those of `class_weights`, if the classes are to be balanced."""
        raise NotImplementedError

    def as_outputs(self, targets: Tensor, outputs: Tensor) -> Tensor:
        """The targets as torch's own losses take them beside `outputs`."""
        return targets.clamp(min=0).to(outputs.dtype) if targets.ndim > 1 else targets

    @property
    def terms_in_the_loss(self) -> int:
        """A loss that is the mean of many pulls on each weight that much less, against the same weight decay."""
        return 1

    def class_weights(self) -> np.ndarray:
        raise NotImplementedError

    def predictions(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError

    def module_outputs(self, outputs: Tensor) -> Tensor:
        """Return what `load_model`'s module gives."""
        return self.rescaled(outputs)

    def rescaled(self, outputs: Tensor) -> Tensor:
        if self.slope is None or self.shift is None:
            return outputs
        return outputs * outputs.new_tensor(self.slope) + outputs.new_tensor(self.shift)

    def calibrated(self, predictions: np.ndarray, targets: np.ndarray) -> Self:
        """Return the task calibrated on these validation nodes, whose `predictions` are not yet calibrated."""
        return self

    def as_member(self) -> Self:
        """Return the task of a model that is averaged with others, which keeps what it gained by balancing classes."""
        return self

    def recalibrate(self, predictions: Tensor) -> Tensor:
        """The calibration, for predictions that have no outputs behind them, such as a mean of several."""
        return predictions

    def constant_answer(self) -> np.ndarray:
        """The prediction of a model that knows only the training labels."""
        raise NotImplementedError

    def score(
        self, predictions: np.ndarray, targets: np.ndarray, weight: np.ndarray | None = None, metric: str | None = None
    ) -> float | None:
        """The metric, or None where these targets leave it undefined."""
        raise NotImplementedError

    def tuned(self, predictions: np.ndarray, targets: np.ndarray) -> Self:
        """Return the task with the decision thresholds that do best on these validation nodes."""
        return self

    @property
    def scores_decisions(self) -> bool:
        """Return whether the metric depends on `tuned`."""
        return False

    @property
    def flagged_output(self) -> int | None:
        """The positive class, where there is just one."""
        return None

    def with_threshold(self, threshold: float) -> Self:
        raise InputError(f"--threshold needs a binary or multi-label task, and this one is {self.kind}: drop it")

    def describe_prediction(self, predictions: np.ndarray, output: int) -> str:
        """Describe one node's prediction in words."""
        decided = self.columns(predictions)["prediction"][0].as_py()
        return f"predicted {decided or 'nothing'}; the chance of {self.classes[output]} is {predictions[0, output]:.3g}"

    def drawn_targets(self, predictions: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Targets as they might be, if the predictions were true."""
        raise NotImplementedError

    def label_deviations(self) -> np.ndarray:
        """Return the deviation of each output's label in training."""
        shares = self.constant_answer().clip(0.01, 0.99)
        return np.sqrt(shares * (1 - shares))

    def continuing(self, earlier: Task) -> Self:
        """Adapt the task to a network that was trained on `earlier`, so that its outputs keep their meaning."""
        if type(earlier).stores is not type(self).stores:
            raise InputError(f"--start-from names a {earlier.kind} model, and these labels are {self.kind}: drop it")
        return self

    def decision_rule(self) -> dict[str, Any]:
        """Return the thresholds as `result.json` gives them."""
        return {}

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        """The columns that `predict` writes after `id`."""
        raise NotImplementedError

    def as_classes(self, targets: np.ndarray) -> np.ndarray:
        """Class numbers, or a 0/1 column for each label, for methods that reason about classes."""
        return targets

    def indicators(self, targets: np.ndarray) -> np.ndarray:
        """`as_classes`, as columns that span a constant. A missing or unseen class gets the training shares."""
        raise NotImplementedError

    def centred(self, targets: np.ndarray) -> np.ndarray:
        """The targets as inputs: columns in which 0 says nothing."""
        return self.indicators(targets) - self.indicators(np.full_like(targets[:1], -1))

    @property
    def centred_width(self) -> int:
        return min(len(self.classes), MOST_INDICATORS + 1)

    def constant_outputs(self) -> np.ndarray:
        """Return the outputs that give `constant_answer`."""
        raise NotImplementedError

    def starting_outputs(self) -> np.ndarray:
        """Return the outputs of a network that has not trained yet."""
        return np.zeros(len(self.classes))

    def curvature(self, outputs: Tensor) -> Tensor:
        """The second derivative of `loss` by each output, up to a constant, for boosting."""
        raise NotImplementedError

    @classmethod
    def checked_metric(cls, metric: str) -> str:
        if metric not in cls.metrics:
            kind = cls.model_fields["kind"].default
            raise InputError(f"--metric {metric} does not fit a {kind} task: choose one of {', '.join(cls.metrics)}")
        return metric

    def mismatch(self, labels: StoredLabels, found: str) -> InputError:
        return InputError(
            f"the labels of {labels.where} are {found}, and the model predicts {listing(self.classes)}: "
            "spell them as in training, or check --label"
        )


def listing(names: list[str], most: int = 6) -> str:
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def refuse_positive(settings: TaskSettings, labels: StoredLabels, kind: str) -> None:
    if settings.positive:
        raise InputError(f"--positive needs a binary task, and {labels.where} is {kind}: drop it")
