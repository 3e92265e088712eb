"""The two objectives built on the variance of the environments' risks."""

from __future__ import annotations

from torch import Tensor

from inl_scale.objectives.objective import Objective


class Vrex(Objective):
    """V-REx (Krueger et al., 2021): mean_e R_e + lambda * Var_e R_e."""

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        variance = means[:, 0].var(correction=0)
        return means[:, 0].mean() + self.weight * variance, variance


class Eerm(Objective):
    """EERM (Wu et al., 2022): Var_e R_e + beta * mean_e R_e."""

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        variance = means[:, 0].var(correction=0)
        return variance + self.weight * means[:, 0].mean(), variance
