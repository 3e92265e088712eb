"""GIL (Li et al., 2022): the top edges are invariant, and k-means on the rest gives the environments."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from inl_scale.invariance.edge_draws import EdgeDraws
from inl_scale.loader.plan import plan_pass
from inl_scale.methods.context import Context
from inl_scale.methods.method import Method
from inl_scale.methods.source import EnvironmentSource
from inl_scale.models.masks import TopEdgeMask
from inl_scale.models.predictor import Predictor
from inl_scale.ops.keys import stream
from inl_scale.ops.memory import scratch

GIL = Method("kmeans", "gradient-variance", edge_mask="top", penalties=(1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1))

_ROWS_AT_ONCE = 1 << 15
_CUT_BINS = 1 << 16
_CUT_RANGE = 8.0


KMEANS_STEPS = 20


class KMeans(EnvironmentSource):
    """Each worker keeps the embeddings of its own nodes, and centroids come from all-reduced sums."""

    reads_one_graph = True
    keeps_rare_environments = False
    settings_read = ("environments", "cluster_steps")

    @torch.no_grad()
    def refresh(self, model: Predictor, epoch: int) -> dict[str, Any]:
        context = self.context
        config = self.context.config
        positions, points = self._embed(context, model, epoch)
        # The embedding moves between epochs, so the warm start is the last partition, not its centroids.
        if epoch == 1:
            self.table.copy_(torch.from_numpy(stream(config.seed, "kmeans").permutation(len(self.table)) % self.count))
        own = self.table[positions].long()
        for _ in range(KMEANS_STEPS if config.cluster_steps is None else config.cluster_steps):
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
        points = scratch((len(context.nodes), model.embedding_width), model.dtype, device)
        positions = torch.empty(len(points), dtype=torch.long, device=device)
        done = 0
        plan = plan_pass(context.nodes, config.micro_batch, config.seed, "embed", epoch)
        for _, batch in context.loader.blocks(plan):
            rows = slice(done, done + batch.batch_size)
            done = rows.stop
            points[rows] = model.backbone(batch, *model.variant_part(batch, model.architecture.layers))
            positions[rows] = context.node_loss.positions(batch)
        return positions[:done], points[:done]


@torch.no_grad()
def place_cut(mask: TopEdgeMask, context: Context, epoch: int) -> None:
    """Set the cut so that `keep_edges` of the whole graph's edges pass, from an all-reduced histogram."""
    if not context.view.num_entries or context.config.keep_edges == 1:
        return
    counts = torch.zeros(_CUT_BINS, dtype=torch.long, device=context.group.device)
    edges = EdgeDraws(context.loader, context.group.device, context.config.batch_size)
    for parts in edges.draws(1 if edges.fits_one_batch else 4, context.config.seed, "cut", epoch):
        for part in parts:
            place = (mask.between_seeds(part.blocks, part.pairs).asinh() / _CUT_RANGE + 1) / 2
            counts += (place * _CUT_BINS).long().clamp(0, _CUT_BINS - 1).bincount(minlength=_CUT_BINS)
    below = context.group.sum_(counts).cumsum(0)
    first_kept = (below <= (1 - context.config.keep_edges) * below[-1]).sum().double()
    mask.cut.copy_(((2 * first_kept / _CUT_BINS - 1) * _CUT_RANGE).sinh())
