"""EERM's objective, over the views that its editors make."""

from __future__ import annotations

from torch import Tensor

from inl_scale.methods.method import Method
from inl_scale.methods.objective import Objective

EERM = Method("editors", "eerm", penalties=(1 / 3, 0.5, 1, 2, 5))


class Eerm(Objective):
    """Var_e R_e + beta * mean_e R_e."""

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        variance = means[:, 0].var(correction=0)
        return variance + self.weight * means[:, 0].mean(), variance
