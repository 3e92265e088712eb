"""Clusters by plain modularity, with a linear map of the features in the clustering network's place.

With no hops a node's own features decide. The nodes outside their class's usual environment are the only evidence of
a shortcut, and neighbours would outvote them. Where environments are regions, neighbours do help.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inl_scale.invariance.edge_draws import DrawnEdges, EdgeDraws
from inl_scale.invariance.seeds import Seeds
from inl_scale.loader.plan import plan_pass
from inl_scale.ops.blocks import Blocks
from inl_scale.ops.keys import stream
from inl_scale.ops.sparse import spmm

STARTS = 8  # modularity has poor local optima
STEPS = 60
RATE = 0.03
RATE_WITH_NEIGHBOURS = 0.2  # their means shrink the logits
DECAY = 1e-4
BALANCE = 0.05
DRAWN = 4096  # nodes of a step
DRAWN_WITH_NEIGHBOURS = 256


@dataclass
class LinearClusters:
    weight: np.ndarray  # [features, K]
    bias: np.ndarray
    hops: int

    def assign(self, seeds: Seeds, positions: np.ndarray) -> np.ndarray:
        """The cluster of each of some seeds."""
        plan = plan_pass(seeds.nodes[positions], DRAWN // 4, seeds.key, "linear clusters")
        found = np.zeros(len(positions), np.int64)
        pieces = np.split(found, np.cumsum([len(micro.seeds) for micro in plan]))
        for position, blocks in seeds.loader.blocks(plan, with_edges=self.hops > 0):
            weight, bias = (torch.from_numpy(each).to(blocks.weight) for each in (self.weight, self.bias))
            pieces[position][:] = _logits(blocks, weight, bias, self.hops).argmax(dim=1).cpu().numpy()
        return seeds.summed(found) if seeds.sharing.size > 1 else found


def _logits(blocks: Blocks, weight: Tensor, bias: Tensor, hops: int) -> Tensor:
    """The seeds', averaged over their neighbours so many times."""
    h = blocks.x @ weight + bias
    for block in map(blocks.block, reversed(range(hops))):
        h = h[: block.pattern.shape[1]]
        h = (block.own(h) + block.gather(h)) / (1 + block.degree)[:, None]
    return h


def _links(part: DrawnEdges, weight: Tensor, mean: Tensor, hops: int) -> Tensor:
    """[starts, K, K]: S = C^T A C of each start."""
    flat = weight.flatten(1)
    clusters = _logits(part.blocks, flat, -mean @ flat, hops).unflatten(1, weight.shape[1:]).softmax(dim=2)
    gathered = spmm(part.pairs, part.weight, clusters.flatten(1)).view_as(clusters)
    return torch.einsum("nsk,nsl->skl", clusters, gathered)


def _modularity(links: Tensor) -> tuple[Tensor, Tensor]:
    """Return each start's modularity, and the norm of its clusters' shares of the edges."""
    shares = (links + links.mT) / (2 * links.sum(dim=(1, 2), keepdim=True)).clamp(min=1e-30)
    sizes = shares.sum(dim=2)
    return shares.diagonal(dim1=1, dim2=2).sum(dim=1) - sizes.square().sum(dim=1), sizes.norm(dim=1)


@torch.enable_grad()
def fit_linear_clusters(seeds: Seeds, count: int, hops: int, blind_to: np.ndarray | None = None) -> LinearClusters:
    """The map does not read the orthonormal directions `blind_to`."""
    loader = seeds.loader
    group = seeds.group
    key = seeds.key
    like = loader.alone(np.arange(0)).weight.to(group.device)
    mean = torch.from_numpy(seeds.mean).to(like)
    start = stream(key, "own features").uniform(-1, 1, (len(mean), STARTS, count)) / len(mean) ** 0.5
    weight = torch.from_numpy(start).to(like).requires_grad_()
    optimizer = torch.optim.Adam([weight], RATE_WITH_NEIGHBOURS if hops else RATE, weight_decay=DECAY)

    unread = torch.from_numpy(np.zeros((len(mean), 0)) if blind_to is None else blind_to).to(like)

    recent = like.new_zeros(STARTS, count, count)
    edges = EdgeDraws(loader, group.device, DRAWN, with_neighbours=hops > 0)
    if hops and not edges.fits_one_batch:
        edges.batch_size = DRAWN_WITH_NEIGHBOURS
    for parts in edges.draws(STEPS, key, "own features"):
        own = sum((_links(part, weight, mean, hops) for part in parts), 0 * weight[0, :, :, None] * weight[0, :, None])
        links = group.sum_(own.detach().clone()).requires_grad_()
        modularity, length = _modularity(links)
        (slope,) = torch.autograd.grad((BALANCE * count**0.5 * length - modularity).sum(), links)
        weight.grad = group.sum_(torch.autograd.grad(own, weight, slope)[0].contiguous())
        optimizer.step()
        weight.data -= torch.einsum("fd,dsk->fsk", unread, torch.einsum("fd,fsk->dsk", unread, weight.data))
        recent = 0.7 * recent + links.detach()

    modularity = _modularity(recent)[0]
    best = group.share_object(int(modularity.round(decimals=4).argmax()))
    found = weight.detach()[:, best].double().cpu().numpy()
    return LinearClusters(found, -seeds.mean @ found, hops)
