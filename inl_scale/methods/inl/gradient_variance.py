"""INL's invariance regulariser (Li et al., Eq. 8), over all parameters, the masks' included."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from inl_scale.config import Config
from inl_scale.invariance.penalty import flat_gradient, variance_over_environments
from inl_scale.methods.objective import Objective


class GradientVariance(Objective):
    """mean_e R_e + lambda * mean_e |g_e - g|^2, where g_e is the gradient of R_e and g their mean."""

    default_penalty = 0.01
    settings_read = ("penalty", "unbiased_penalty")

    def __init__(self, config: Config, environments: int) -> None:
        super().__init__(config, environments)
        self.halves = 2 if config.unbiased_penalty else 1

    def statistics(self, risk: Tensor, logits: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        return torch.cat([risk[None], flat_gradient(risk, parameters)])

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        risks, gradients = means.split([1, means.shape[-1] - 1], dim=-1)
        penalty = variance_over_environments(gradients)
        return risks.mean() + self.weight * penalty, penalty
