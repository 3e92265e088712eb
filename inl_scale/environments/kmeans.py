"""GIL's environments (Li et al., 2022): k-means on the embeddings of the variant part of the graph."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from inl_scale.environments.source import Context, EnvironmentSource
from inl_scale.models.predictor import Predictor
from inl_scale.ops.keys import stream
from inl_scale.ops.memory import scratch
from inl_scale.sampling.plan import plan_pass

_ROWS_AT_ONCE = 1 << 15


class KMeans(EnvironmentSource):
    """Each worker keeps the embeddings of its own nodes, and centroids come from all-reduced sums."""

    @torch.no_grad()
    def refresh(self, model: Predictor, epoch: int) -> dict[str, Any]:
        context = self.context
        config = self.context.config
        positions, points = self._embed(context, model, epoch)
        # The embedding moves between epochs, so the warm start is the last partition, not its centroids.
        if epoch == 1:
            self.table.copy_(torch.from_numpy(stream(config.seed, "kmeans").permutation(len(self.table)) % self.count))
        own = self.table[positions].long()
        for _ in range(config.cluster_steps):
            sums = points.new_zeros(self.count, points.shape[1]).index_add_(0, own, points)
            sizes = own.bincount(minlength=self.count).to(sums)[:, None]
            sums, sizes = context.group.sum_(torch.cat([sums, sizes], dim=1)).split([points.shape[1], 1], dim=1)
            centroids = sums / sizes.clamp(min=1)
            lengths = torch.where(sizes[:, 0] > 0, centroids.square().sum(dim=1), torch.inf)
            own = torch.cat([(lengths - 2 * rows @ centroids.T).argmin(dim=1) for rows in points.split(_ROWS_AT_ONCE)])
        context.group.sum_(self.table.zero_().index_copy_(0, positions, own.int()))
        return {}

    @staticmethod
    def _embed(context: Context, model: Predictor, epoch: int) -> tuple[Tensor, Tensor]:
        config = context.config
        device = context.group.device
        points = scratch((len(context.nodes), config.hidden), model.dtype, device)
        positions = torch.empty(len(points), dtype=torch.long, device=device)
        done = 0
        plan = plan_pass(context.nodes, config.micro_batch, config.seed, "embed", epoch)
        for _, batch in context.ego_graphs.own_batches(plan):
            rows = slice(done, done := done + batch.num_seeds)
            points[rows] = model.backbone(batch, *model.variant_part(batch, model.architecture.layers))
            positions[rows] = context.node_loss.positions(batch)
        return positions[:done], points[:done]
