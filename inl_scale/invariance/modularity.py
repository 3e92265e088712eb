"""INL's environment inference (Li et al., 2023, Eq. 4 and 5): clustering the variant graph by modularity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from inl_scale.errors import InputError
from inl_scale.invariance.masks import Masked
from inl_scale.ops.affine import Affine, Fold, glorot, unmasked
from inl_scale.ops.block import Block
from inl_scale.ops.collectives import Group
from inl_scale.ops.rows import Rows
from inl_scale.ops.sparse import Pattern

if TYPE_CHECKING:
    from inl_scale.loader.neighbor_loader import NeighborLoader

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

    def forward(self, x: Rows, blocks: Sequence[Block], fold: Fold) -> Tensor:
        first = fold(self.weight[0])
        h = x @ first - self.mean @ first
        for layer, (weight, block) in enumerate(zip(self.weight, blocks)):
            h = h[: block.pattern.shape[1]]
            h = (block.own(h) + block.gather(h)) / (1 + block.degree)[:, None]
            h = (h @ weight if layer else h).tanh()
        return self.output(h).softmax(dim=1)


def clustering_step(
    optimizer: torch.optim.Optimizer, own_links: list[Tensor], count: int, balance: float, group: Group
) -> dict[str, Tensor]:
    """One step down the loss of all workers' edges, from this worker's parts of S."""
    parameters = optimizer.param_groups[0]["params"]
    own = sum(own_links, parameters[0].new_zeros(count, count))
    total = group.sum_(own.detach().clone()).requires_grad_()
    loss = clustering_loss(total, balance)
    optimizer.zero_grad()
    if own_links:
        own.backward(torch.autograd.grad(loss, total)[0])
    group.sum_gradients_(parameters)
    optimizer.step()
    return {"cluster_loss": loss.detach(), "modularity": modularity_matrix(total.detach()).trace()}


class ModularityEnvironments(nn.Module):
    """Infers `count` environments for a loader's input nodes. It has its own optimiser, and needs no DDP."""

    def __init__(self, in_channels: int, count: int = 3, hidden_channels: int = 32, balance: float = 0.5) -> None:
        super().__init__()
        if count < 2:
            raise InputError(f"count is {count}: ask for two or more environments")
        self.count = count
        self.balance = balance
        self.network = ClusterNetwork([0.0] * in_channels, hidden_channels, 2, count).float()
        self.optimizer = torch.optim.Adam(self.network.parameters(), CLUSTER_LR)
        self.refreshes = 0
        self.modularity = 0.0

    @torch.enable_grad()
    def refresh(self, loader: NeighborLoader, masks: nn.Module | None = None, steps: int = 20) -> Tensor:
        """Cluster what `masks`, a `Masked` model, leaves out. Returns each input node's environment.

        The loader's batches then carry it as `env`. Every rank must call this.
        """
        masks = masks.module if isinstance(masks, nn.parallel.DistributedDataParallel) else masks
        assert masks is None or isinstance(masks, Masked)
        group = Group(loader.group.rank, loader.group.size, self.network.mean.device)
        self._prepare(loader, group)
        for step in range(steps):
            batch, ends = loader.drawn_edges(max(loader.batch_size // 2, 256), "cluster", self.refreshes, step)
            links = self._links(batch.to(group.device), ends.to(group.device), masks)
            figures = clustering_step(self.optimizer, [links], self.count, self.balance, group)
            self.modularity = float(figures["modularity"])
        self.refreshes += 1
        nodes = loader.input_data.node.long()
        own = torch.from_numpy(np.array_split(np.arange(len(nodes)), group.size)[group.rank])
        found = torch.zeros(len(nodes), dtype=torch.long, device=group.device)
        with torch.no_grad():
            for places in own.split(1024):
                found[places] = self._clusters(loader.around(nodes[places]).to(group.device), masks).argmax(dim=1)
        found = group.sum_(found).cpu()
        loader.environments = torch.full((loader.data.num_nodes,), -1).index_copy_(0, nodes, found)
        return found

    @torch.no_grad()
    def _prepare(self, loader: NeighborLoader, group: Group) -> None:
        """Centre the features, and give every rank the first one's weights."""
        nodes = loader.input_data.node.long()
        batch = loader.around(nodes[:: 1 + len(nodes) // 1024])
        self.network.to(batch.x.dtype)
        self.network.mean.copy_(batch.x[: batch.batch_size].mean(dim=0))
        for tensor in (self.network.mean, *self.network.parameters()):
            group.share(tensor.data, 0)

    def _clusters(self, batch: Any, masks: Masked | None) -> Tensor:
        """The seeds' rows of C."""
        source, target = batch.edge_index
        weight = _variant_weights(batch.x, batch.edge_index, masks)
        block = Block(Pattern(target, source, (len(batch.x), len(batch.x)), may_repeat=True), weight, weight[:0])
        x = batch.x
        if masks is not None:
            x = torch.lerp(x, self.network.mean, masks.feature_mask().detach())
        return self.network(x, [block, block], unmasked)[: batch.batch_size]

    def _links(self, batch: Any, ends: Tensor, masks: Masked | None) -> Tensor:
        """S = sum over the drawn edges of (1 - mask_uv) c_u c_v^T."""
        clusters = self._clusters(batch, masks)
        return clusters[ends[0]].T @ (_variant_weights(batch.x, ends, masks)[:, None] * clusters[ends[1]])


@torch.no_grad()
def _variant_weights(x: Tensor, edge_index: Tensor, masks: Masked | None) -> Tensor:
    return x.new_ones(edge_index.shape[1]) if masks is None else 1 - masks.edge_mask(x, edge_index)
