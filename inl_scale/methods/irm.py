"""IRMv1 (Arjovsky et al., 2019)."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from inl_scale.methods.method import Method
from inl_scale.methods.objective import Objective

IRM = Method("known", "irm", penalties=(1e-4, 1e-2, 1))


class Irm(Objective):
    """mean_e R_e + lambda * mean_e (dR_e / ds)^2, where s = 1 scales the logits."""

    def statistics(self, risk: Tensor, logits: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        (by_logits,) = torch.autograd.grad(risk, logits, create_graph=True)
        return torch.stack([risk, (by_logits * logits).sum()])

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        penalty = means[:, 1].square().mean()
        return means[:, 0].mean() + self.weight * penalty, penalty
