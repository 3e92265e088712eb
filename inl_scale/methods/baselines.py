"""The baselines that only change the objective: IRMv1, V-REx and GroupDRO."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from inl_scale.config.run import Config
from inl_scale.methods.method import Method
from inl_scale.methods.objective import Objective

IRM = Method("known", "irm", penalties=(1e-4, 1e-2, 1))


class Irm(Objective):
    """IRMv1 (Arjovsky et al., 2019): mean_e R_e + lambda * mean_e (dR_e / ds)^2, where s = 1 scales the logits."""

    def statistics(self, risk: Tensor, logits: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        (by_logits,) = torch.autograd.grad(risk, logits, create_graph=True)
        return torch.stack([risk, (by_logits * logits).sum()])

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        penalty = means[:, 1].square().mean()
        return means[:, 0].mean() + self.weight * penalty, penalty


VREX = Method("known", "vrex", penalties=(1e-4, 1e-2, 1, 1e2, 1e4))


class Vrex(Objective):
    """V-REx (Krueger et al., 2021): mean_e R_e + lambda * Var_e R_e."""

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        variance = means[:, 0].var(correction=0)
        return means[:, 0].mean() + self.weight * variance, variance


GROUP_DRO = Method("known", "groupdro", penalties=(1e-3, 1e-2, 1e-1))


class GroupDro(Objective):
    """GroupDRO (Sagawa et al., 2020): sum_e q_e R_e, after the normalised step q_e <- q_e exp(eta R_e)."""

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
