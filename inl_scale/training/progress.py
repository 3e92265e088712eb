"""How far a run has come, and the figures of its epoch."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from inl_scale.training.loop import Trainer


@dataclass
class Position:
    """How far a run has come. None of it depends on the number of workers."""

    epoch: int = 1  # the one under way, or next
    step: int = 0  # steps done in it
    total_steps: int = 0
    line: dict[str, Any] = field(default_factory=dict)  # its figures so far
    losses: dict[str, list[float]] = field(default_factory=dict)  # and each model's mean `FIGURES`
    history: list[dict[str, Any]] = field(default_factory=list)

    def add(self, name: str, trainer: Trainer, figures: list[float]) -> None:
        """Add some steps' shares of a model's mean figures."""
        _check_finite(trainer, *figures[:2])
        self.losses[name] = list(map(sum, zip_longest(self.losses.get(name, []), figures, fillvalue=0.0)))


class DivergenceError(ArithmeticError):
    """An error that names what stopped being finite."""


def _check_finite(trainer: Trainer, loss: float, penalty: float) -> None:
    if not math.isfinite(loss):
        raise DivergenceError("the loss" if math.isfinite(penalty) else "the loss and its penalty")
    if not all(parameter.isfinite().all() for parameter in trainer.model.parameters()):
        raise DivergenceError("the weights")


def epoch_figures(trainer: Trainer, means: list[float]) -> dict[str, float]:
    """The penalty and its share are means over the steps that took it."""
    loss, penalty, share, penalised = means
    figures = {"loss": loss, "penalty": penalty / penalised if penalised else 0.0}
    if share:
        figures["penalty_share"] = share / penalised
    if (weight := getattr(trainer.objective, "adapted_weight", None)) is not None:
        figures["lambda"] = float(weight)
    if trainer.optimization.scheduler:
        figures["lr"] = float(trainer.optimizer.param_groups[0]["lr"])
    return figures
