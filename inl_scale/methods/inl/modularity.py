"""INL's environment inference (Eq. 4 and 5): clustering the variant part of the graph by modularity."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from inl_scale.methods.context import Context
from inl_scale.methods.inl.drawn_edges import DrawnEdges, drawn_edges, fits_one_batch
from inl_scale.methods.source import EnvironmentSource
from inl_scale.models.backbone import Affine, Fold, glorot
from inl_scale.models.predictor import Predictor
from inl_scale.ops.sparse import spmm
from inl_scale.sampling.batch import Batch
from inl_scale.sampling.plan import plan_pass

CLUSTER_LR = 0.01


def edge_shares(links: Tensor) -> Tensor:
    """P: the share of the variant edge weight that joins each pair of clusters, from S = C^T A^S C."""
    symmetric = links + links.T
    return symmetric / symmetric.sum().clamp(min=1e-30)


def modularity_matrix(links: Tensor) -> Tensor:
    """Eq. 5. Rows of C sum to 1, so the clusters' degrees are the row sums of P."""
    shares = edge_shares(links)
    return shares - torch.diag(shares.sum(dim=1) ** 2)


def clustering_loss(links: Tensor, balance: float) -> Tensor:
    """Eq. 4, plus DMoN's collapse term: alone, Eq. 4 prefers one cluster to any weak partition."""
    count = len(links)
    b = modularity_matrix(links)
    others = b.masked_fill(torch.eye(count, dtype=torch.bool, device=b.device), -torch.inf)
    contrastive = -(b.diagonal() - others.logsumexp(dim=1)).mean()
    return contrastive + balance * (count**0.5 * edge_shares(links).sum(dim=1).norm() - 1)


class ClusterNetwork(nn.Module):
    """C = softmax(GNN^C(X^S, A^S)), where each layer averages over a node and its neighbours.

    Features are centred and the activation is odd, so no direction is common to all nodes. Otherwise
    the balance term swamps the gradient, and C stays at the saddle where every row is uniform.
    """

    mean: Tensor

    def __init__(self, mean: list[float], hidden: int, layers: int, clusters: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float64), persistent=False)
        self.weight = nn.ParameterList(glorot(width, hidden) for width in [len(mean), *[hidden] * (layers - 1)])
        self.output = Affine(hidden, clusters)

    def forward(self, batch: Batch, mask: Tensor | None, fold: Fold) -> Tensor:
        first = fold(self.weight[0])
        h = batch.x @ first - self.mean @ first
        for layer, weight in enumerate(self.weight):
            block = batch.block(len(self.weight) - 1 - layer, mask)
            h = h[: block.pattern.shape[1]]
            h = (block.own(h) + block.gather(h)) / (1 + block.degree)[:, None]
            h = (h @ weight if layer else h).tanh()
        return self.output(h).softmax(dim=1)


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
        figures: dict[str, Tensor] = {}
        previous = None
        variant = []
        for parts in drawn_edges(self.context, self.context.config.cluster_steps, "cluster", epoch):
            if parts is not previous:  # the masks are constants here, so a reused batch keeps them
                previous = parts
                variant = [self.variant_part(model, part) for part in parts]
            figures = self._step([self.links(part, *each) for part, each in zip(parts, variant)])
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

    def links(self, part: DrawnEdges, weight: Tensor, mask: Tensor | None, fold: Fold) -> Tensor:
        """S = sum over the drawn edges of (1 - mask_uv) c_u c_v^T."""
        clusters = self.network(part.batch, mask, fold)
        return clusters.T @ spmm(part.pairs, weight, clusters)

    def _step(self, own_links: list[Tensor]) -> dict[str, Tensor]:
        group = self.context.group
        parameters = list(self.network.parameters())
        own = sum(own_links, parameters[0].new_zeros(self.count, self.count))
        total = group.sum_(own.detach().clone()).requires_grad_()
        loss = clustering_loss(total, self.context.config.balance)
        self.optimizer.zero_grad()
        if own_links:
            own.backward(torch.autograd.grad(loss, total)[0])
        group.sum_gradients_(parameters)
        self.optimizer.step()
        return {"cluster_loss": loss.detach(), "modularity": modularity_matrix(total.detach()).trace()}

    @torch.no_grad()
    def _assign(self, model: Predictor, epoch: int) -> None:
        context = self.context
        config = self.context.config
        most = len(context.nodes) if fits_one_batch(context) else 4 * config.micro_batch
        self.fill_table(
            plan_pass(context.nodes, most, config.seed, "assign", epoch),
            lambda batch: self.network(batch, *model.variant_part(batch, self.layers)).argmax(dim=1),
        )
