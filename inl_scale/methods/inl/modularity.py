"""INL's environments in the trainer: clusters of the variant graph, by modularity, for each training node."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from inl_scale.invariance.modularity import CLUSTER_LR, ClusterNetwork, clustering_step
from inl_scale.methods.context import Context
from inl_scale.methods.inl.drawn_edges import DrawnEdges, drawn_edges, fits_one_batch
from inl_scale.methods.source import EnvironmentSource
from inl_scale.models.predictor import Predictor
from inl_scale.ops.affine import Fold
from inl_scale.ops.sparse import spmm
from inl_scale.sampling.batch import Batch
from inl_scale.sampling.plan import plan_pass


class Modularity(EnvironmentSource):
    optimizer: torch.optim.Optimizer
    follows_the_model = True
    reads_one_graph = True
    keeps_rare_environments = False
    settings_read = ("environments", "cluster_steps", "balance", "mask_hidden")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        config = context.config
        self.layers = min(2, len(config.fanout))
        self.network = ClusterNetwork(context.view.schema.scaling.mean, config.mask_hidden, self.layers, self.count)
        self.network.to(context.group.device, context.view.dtype)
        self.optimizer = torch.optim.Adam(self.network.parameters(), CLUSTER_LR, fused=True)

    def refresh(self, model: Predictor, epoch: int) -> dict[str, Any]:
        if self.count < 2 or not self.context.view.num_entries:
            return {}
        config = self.context.config
        figures: dict[str, Tensor] = {}
        previous = None
        variant = []
        for parts in drawn_edges(self.context, config.cluster_steps, "cluster", epoch):
            if parts is not previous:  # the masks are constants here, so a reused batch keeps them
                previous = parts
                variant = [self.variant_part(model, part) for part in parts]
            links = [self.links(part, *each) for part, each in zip(parts, variant)]
            figures = clustering_step(self.optimizer, links, self.count, config.balance, self.context.group)
        self._assign(model, epoch)
        return {name: float(value) for name, value in figures.items()}

    @torch.no_grad()
    def variant_part(self, model: Predictor, part: DrawnEdges) -> tuple[Tensor, Tensor | None, Fold]:
        """The drawn edges' variant weights, and the variant masks of the batch around them."""
        weight = part.weight
        mask = model.edge_mask
        if mask is not None:
            weight = weight * (1 - mask.weigh(mask.between_seeds(part.batch, part.pairs)))
        return weight, *model.variant_part(part.batch, self.layers)

    def clusters(self, batch: Batch, mask: Tensor | None, fold: Fold) -> Tensor:
        return self.network(batch.x, [batch.block(hops, mask) for hops in reversed(range(self.layers))], fold)

    def links(self, part: DrawnEdges, weight: Tensor, mask: Tensor | None, fold: Fold) -> Tensor:
        """S = sum over the drawn edges of (1 - mask_uv) c_u c_v^T."""
        clusters = self.clusters(part.batch, mask, fold)
        return clusters.T @ spmm(part.pairs, weight, clusters)

    @torch.no_grad()
    def _assign(self, model: Predictor, epoch: int) -> None:
        context = self.context
        config = self.context.config
        most = len(context.nodes) if fits_one_batch(context) else 4 * config.micro_batch
        self.fill_table(
            plan_pass(context.nodes, most, config.seed, "assign", epoch),
            lambda batch: self.clusters(batch, *model.variant_part(batch, self.layers)).argmax(dim=1),
        )
