"""INL (Li et al., 2023) in the trainer: environments by modularity, and the gradient-variance penalty."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from inl_scale.config.run import Config
from inl_scale.invariance.modularity import FIRST_ROUNDS, FIRST_STEPS, ModularityEnvironments
from inl_scale.invariance.penalty import flat_gradient, variance_over_environments
from inl_scale.loader.plan import step_count
from inl_scale.methods.context import Context
from inl_scale.methods.method import Method
from inl_scale.methods.objective import Objective
from inl_scale.methods.source import EnvironmentSource
from inl_scale.models.predictor import Predictor

STEPS_FOR_ONE_OF_CLUSTERING = 16
FIRST_WEIGHT = 0.01
MOST_WEIGHT = 1e4  # where the environments agree, no weight reaches the share
MOST_GROWTH = 2.0  # in a step, which warms the penalty up


class GradientVariance(Objective):
    """mean_e R_e + lambda * mean_e |g_e - g|^2, where g_e is the gradient of R_e and g their mean.

    The size of the penalty depends on the task and the network. So unless lambda is given, it follows the share
    that the penalty has of the gradient.
    """

    default_penalty = None
    settings_read = ("penalty", "penalty_share", "penalty_every")
    adapted_weight: Tensor | None

    def __init__(self, config: Config, environments: int) -> None:
        super().__init__(config, environments)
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
        self.risk_gradient = gradients.detach().mean(dim=0)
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


class Modularity(EnvironmentSource):
    reads_one_graph = True
    is_inferred = True
    keeps_rare_environments = False
    settings_read = ("environments", "cluster_steps", "balance", "mask_hidden", "as_published")
    clustering: ModularityEnvironments

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        config = context.config
        schema = context.view.schema
        sizes = schema.width, max(2, self.count), config.mask_hidden
        found = ModularityEnvironments(
            *sizes, config.balance, layers=min(2, len(config.fanout)), mean=schema.scaling.mean
        )
        vars(self)["clustering"] = found.to(context.group.device, context.view.dtype)  # its state is in the next two
        self.network = found.network
        self.optimizer = found.optimizer
        self.can_cluster = self.count > 1 and context.view.num_entries > 0

    def _steps_in(self, epoch: int) -> int:
        """Return an epoch's clustering steps. After the first epoch, the clustering has only to follow the masks."""
        config = self.context.config
        if config.cluster_steps is not None:
            return config.cluster_steps
        following = step_count(len(self.context.nodes), STEPS_FOR_ONE_OF_CLUSTERING * config.batch_size)
        return FIRST_STEPS if epoch == 1 else min(following, FIRST_STEPS)

    def refresh(self, model: Predictor, epoch: int) -> dict[str, Any]:
        if not self.can_cluster:
            return {}
        clustering = self.clustering
        clustering.refreshes = epoch - 1  # a resumed run has made none
        config = self.context.config
        mask_hops = model.edge_mask.network.shape.layers if model.edge_mask else 0
        rounds = FIRST_ROUNDS if epoch == 1 and config.cluster_steps is None else 1
        steps = self._steps_in(epoch)
        self.table.copy_(clustering.infer(self.context.loader, model, steps, config.batch_size, mask_hops, rounds))
        return clustering.figures


INL = Method("modularity", "gradient-variance", "soft", "soft", penalties=(1e-4, 1e-2, 1), shortcuts="auto")
