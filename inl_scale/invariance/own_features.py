"""Environments by modularity, with a linear map of each node's own features in the clustering network's place.

The nodes outside their class's usual environment are the only evidence of a shortcut, and neighbours outvote them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.stored_features import Matrix
from inl_scale.invariance.edge_draws import DrawnEdges, EdgeDraws
from inl_scale.invariance.seeds import Seeds
from inl_scale.ops.keys import stream
from inl_scale.ops.sparse import spmm

STARTS = 8  # modularity has poor local optima
STEPS = 60
RATE = 0.03
DECAY = 1e-4
BALANCE = 0.05
DRAWN = 4096  # nodes of a step


@dataclass
class OwnFeatureClusters:
    weight: np.ndarray  # [features, K]
    bias: np.ndarray
    modularity: float

    def assign(self, x: Matrix) -> np.ndarray:
        return (x @ self.weight + self.bias).argmax(axis=1)


def _links(part: DrawnEdges, weight: Tensor, mean: Tensor) -> Tensor:
    """[starts, K, K]: S = C^T A C of each start."""
    flat = weight.flatten(1)
    clusters = (part.blocks.x @ flat - mean @ flat).unflatten(1, weight.shape[1:]).softmax(dim=2)
    gathered = spmm(part.pairs, part.weight, clusters.flatten(1)).view_as(clusters)
    return torch.einsum("nsk,nsl->skl", clusters, gathered)


def _modularity(links: Tensor) -> tuple[Tensor, Tensor]:
    """Of each start, and the length of its clusters' shares of the edges."""
    shares = (links + links.mT) / (2 * links.sum(dim=(1, 2), keepdim=True)).clamp(min=1e-30)
    sizes = shares.sum(dim=2)
    return shares.diagonal(dim1=1, dim2=2).sum(dim=1) - sizes.square().sum(dim=1), sizes.norm(dim=1)


@torch.enable_grad()
def cluster_by_own_features(seeds: Seeds, count: int) -> OwnFeatureClusters:
    loader = seeds.loader
    group = seeds.group
    key = seeds.key
    like = loader.alone(np.arange(0)).weight.to(group.device)
    mean = torch.from_numpy(seeds.mean).to(like)
    start = stream(key, "own features").uniform(-1, 1, (len(mean), STARTS, count)) / len(mean) ** 0.5
    weight = torch.from_numpy(start).to(like).requires_grad_()
    optimizer = torch.optim.Adam([weight], RATE, weight_decay=DECAY)

    recent = like.new_zeros(STARTS, count, count)
    for parts in EdgeDraws(loader, group.device, DRAWN, with_neighbours=False).draws(STEPS, key, "own features"):
        own = sum((_links(part, weight, mean) for part in parts), 0 * weight[0, :, :, None] * weight[0, :, None])
        links = group.sum_(own.detach().clone()).requires_grad_()
        modularity, length = _modularity(links)
        (slope,) = torch.autograd.grad((BALANCE * count**0.5 * length - modularity).sum(), links)
        weight.grad = group.sum_(torch.autograd.grad(own, weight, slope)[0].contiguous())
        optimizer.step()
        recent = 0.7 * recent + links.detach()

    modularity = _modularity(recent)[0]
    best = group.share_object(int(modularity.round(decimals=4).argmax()))
    found = weight.detach()[:, best].double().cpu().numpy()
    return OwnFeatureClusters(found, -seeds.mean @ found, float(modularity[best]))
