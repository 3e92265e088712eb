"""V-REx (Krueger et al., 2021)."""

from __future__ import annotations

from torch import Tensor

from inl_scale.methods.method import Method
from inl_scale.methods.objective import Objective

VREX = Method("known", "vrex", penalties=(1e-4, 1e-2, 1, 1e2, 1e4))


class Vrex(Objective):
    """mean_e R_e + lambda * Var_e R_e."""

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        variance = means[:, 0].var(correction=0)
        return means[:, 0].mean() + self.weight * variance, variance
