"""What every objective is: a function of per-environment means, each of which is a sum over seeds.

The step sums the statistics over micro-batches and workers, evaluates the objective on the totals,
and back-propagates its derivative through each worker's own part. So an objective is written as
for one process, and is exact on many.
"""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from inl_scale.config.run import Config


class Objective(nn.Module):
    """The base class of what a method minimises. A subclass is written as for one process, and is exact on many.

    It defines `forward`, from each environment's mean statistics to the objective and its penalty term. By default
    the only statistic is the risk. Override `statistics` to add others.

    Args:
        config: The run's settings. `self.weight` is its `penalty`.
        environments: The number of environments.
    """

    default_penalty: float | None = 1.0  # None if it finds its own
    settings_read: tuple[str, ...] = ("penalty",)
    every = 1  # steps from one penalty to the next

    def __init__(self, config: Config, environments: int) -> None:
        super().__init__()
        self.weight = (self.default_penalty if config.penalty is None else config.penalty) or 0.0

    def statistics(self, risk: Tensor, logits: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        """A differentiable vector of sums over a micro-batch, beginning with `risk`, its summed loss."""
        return risk[None]

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The objective and its penalty term, from means of shape [environments in the step, statistics].

        `present` names the environment of each row.
        """
        raise NotImplementedError

    def multiple_at(self, step: int) -> int:
        """Return the penalty's weight at a step. With 0, the step minimises only the mean risk."""
        return 1

    def after_backward(self, parameters: Sequence[Tensor]) -> Tensor | None:
        """Called with the whole step's gradient in place. Returns the penalty's share of it, if that is known."""
        return None


class MeanRisk(Objective):
    """ERM."""

    default_penalty = 0.0
    settings_read = ()

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        return means[:, 0].mean(), means.new_zeros(())

    def multiple_at(self, step: int) -> int:
        return 0
