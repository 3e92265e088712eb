"""INL's invariance regulariser (Li et al., Eq. 8), over all parameters, the masks' included."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from inl_scale.config import Config
from inl_scale.invariance.penalty import flat_gradient, variance_over_environments
from inl_scale.methods.objective import Objective

FIRST_WEIGHT = 0.01
MOST_WEIGHT = 1e4  # where the environments agree, no weight reaches the share
MOST_GROWTH = 2.0  # in a step, which warms the penalty up


class GradientVariance(Objective):
    """mean_e R_e + lambda * mean_e |g_e - g|^2, where g_e is the gradient of R_e and g their mean.

    The size of the penalty depends on the task and the network. So unless lambda is given, it follows the share
    that the penalty has of the gradient.
    """

    default_penalty = None
    settings_read = ("penalty", "penalty_share", "penalty_every", "unbiased_penalty")
    adapted_weight: Tensor | None

    def __init__(self, config: Config, environments: int) -> None:
        super().__init__(config, environments)
        self.halves = 2 if config.unbiased_penalty else 1
        self.every = config.penalty_every or 1
        self.target_share = config.penalty_share
        self.register_buffer("adapted_weight", torch.tensor(FIRST_WEIGHT) if config.penalty is None else None)
        self.multiple = 1

    def multiple_at(self, step: int) -> int:
        self.multiple = self.every if step % self.every == 0 else 0
        return self.multiple

    def statistics(self, risk: Tensor, logits: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        return torch.cat([risk[None], flat_gradient(risk, parameters)])

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        risks, gradients = means.split([1, means.shape[-1] - 1], dim=-1)
        self.risk_gradient = gradients.detach().flatten(0, -2).mean(dim=0)
        penalty = variance_over_environments(gradients)
        weight = self.weight if self.adapted_weight is None else self.adapted_weight
        return risks.mean() + self.multiple * weight * penalty, penalty

    def after_backward(self, parameters: Sequence[Tensor]) -> Tensor:
        """The share is that of an average step: |lambda * gradient of the penalty| / |g|."""
        whole = torch.cat([each.grad.flatten() for each in parameters if each.grad is not None])
        share = (whole - self.risk_gradient).norm() / self.risk_gradient.norm().clamp(min=1e-30) / self.multiple
        if self.adapted_weight is not None:
            growth = (self.target_share / share).sqrt().clamp(max=MOST_GROWTH)
            self.adapted_weight.mul_(growth).clamp_(max=MOST_WEIGHT)
        return share
