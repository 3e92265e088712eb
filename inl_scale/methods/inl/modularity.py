"""The library's `ModularityEnvironments`, as a source of environments that checkpoints can hold."""

from __future__ import annotations

from typing import Any

from inl_scale.invariance.modularity import ModularityEnvironments
from inl_scale.methods.context import Context
from inl_scale.methods.source import EnvironmentSource
from inl_scale.models.predictor import Predictor


class Modularity(EnvironmentSource):
    follows_the_model = True
    reads_one_graph = True
    keeps_rare_environments = False
    clustering: ModularityEnvironments
    settings_read = ("environments", "cluster_steps", "balance", "mask_hidden")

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

    def refresh(self, model: Predictor, epoch: int) -> dict[str, Any]:
        if self.count < 2 or not self.context.view.num_entries:
            return {}
        clustering = self.clustering
        clustering.refreshes = epoch - 1  # a resumed run has made none
        self.table.copy_(clustering.refresh(self.context.loader, model, self.context.config.cluster_steps))
        return clustering.figures
