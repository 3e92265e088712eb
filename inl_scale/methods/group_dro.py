"""GroupDRO (Sagawa et al., 2020)."""

from __future__ import annotations

import torch
from torch import Tensor

from inl_scale.config import Config
from inl_scale.methods.method import Method
from inl_scale.methods.objective import Objective

GROUP_DRO = Method("known", "groupdro", penalties=(1e-3, 1e-2, 1e-1))


class GroupDro(Objective):
    """sum_e q_e R_e, after the ascent step q_e <- q_e exp(eta R_e), normalised."""

    default_penalty = 0.01
    log_weights: Tensor

    def __init__(self, config: Config, environments: int) -> None:
        super().__init__(config, environments)
        self.register_buffer("log_weights", torch.zeros(environments))

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        risks = means[:, 0]
        self.log_weights.index_add_(0, present, self.weight * (risks - risks.mean()).detach())
        worst_case = self.log_weights[present].softmax(dim=0) @ risks
        return worst_case, worst_case - risks.mean()
