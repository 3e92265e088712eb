"""The masks' regulariser, which penalises keeping what predicts the environment within a class."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from inl_scale.invariance.anova import Anova
from inl_scale.invariance.labels import classmates_in
from inl_scale.invariance.masks import EdgeWeights, EndpointSimilarity, SoftFeatureMask
from inl_scale.invariance.seeds import Seeds
from inl_scale.loader.samplers import draw_edges
from inl_scale.ops.keys import stream
from inl_scale.ops.sparse import Pattern

DRAWN_EDGES = 4096
STRENGTH = 3.0


def _edges_between(seeds: Seeds) -> np.ndarray:
    """[2, some]: uniformly drawn edges whose ends are both seeds, as positions among those."""
    order = seeds.order
    graph = seeds.loader.own_source().graph
    into = torch.as_tensor(seeds.nodes, device=graph.degree.device).long()
    count = DRAWN_EDGES * bool(graph.degree[into].any())
    ends = torch.stack(draw_edges(graph, count, stream(seeds.key, "price"), into)[:2]).cpu().numpy()
    places = order[np.searchsorted(seeds.nodes, ends, sorter=order).clip(max=len(order) - 1)]
    return places[:, (seeds.nodes[places] == ends).all(axis=0) & (ends[0] != ends[1])]


@torch.enable_grad()
def _chance_of_being_real(edges: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """The slope and bias of P(real | c) = sigmoid(bias - slope * c), for the cosine c of an edge's ends.

    A real edge's ends are as alike as any pair of the same classes. So the odds that a cosine is an edge's, and
    not such a pair's, are the share of real edges over that chance.
    """
    values = edges.new_tensor([0.0, 3.0, 5.0], requires_grad=True)
    optimizer = torch.optim.Adam([values], 0.3)
    for _ in range(300):
        log_share, bias, slope = values
        of_edges, of_pairs = (log_share + softplus(slope * each - bias) for each in (edges, pairs))
        optimizer.zero_grad()
        (softplus(-of_edges) + softplus(of_pairs)).mean().backward()
        optimizer.step()
    return values.detach()[2], values.detach()[1]


class MaskRegulariser:
    """Ranks that share a loader draw the same edges, and so get the same value."""

    def __init__(self, seeds: Seeds, table: np.ndarray, anova: Anova) -> None:
        device = seeds.group.device
        self.seeds = seeds
        telling = anova.environment_signal * (anova.kept_share < 0.5)
        self.telling = torch.from_numpy(telling / max(telling.sum(), 1e-30)).to(device)

        self.ends = _edges_between(seeds)
        one, other = (seeds.label_columns(each) @ anova.prior for each in self.ends)
        excess = (table[self.ends[0]] == table[self.ends[1]]) - (one * other).sum(axis=1)
        self.excess = torch.from_numpy(excess).to(device)  # of lying inside an environment, over what classes explain

        members, numbers = np.unique(self.ends, return_inverse=True)
        self.blocks = seeds.loader.alone(seeds.nodes[members]).to(device)
        target, source = torch.from_numpy(numbers.reshape(2, -1)).to(device)
        self.edges = Pattern(target, source, (len(members), len(members)), True)

    def of_features(self, mask: SoftFeatureMask) -> Tensor:
        kept = mask.invariance()
        return STRENGTH * self.telling.to(kept) @ kept

    def of_edges(self, mask: EdgeWeights) -> Tensor:
        kept = mask(self.blocks, self.edges)
        return STRENGTH * (self.excess.to(kept) @ kept / kept.sum().clamp(min=1e-6)).abs()

    def fit(self, likeness: EndpointSimilarity) -> None:
        """Fit the similarity to the features that predict the environment best."""
        seeds = self.seeds
        columns = self.telling.argsort(descending=True, stable=True)[: likeness.width]
        likeness.reader.zero_()[columns, torch.arange(len(columns))] = (self.telling[columns] > 0).to(likeness.reader)
        likeness.center.copy_(torch.from_numpy(seeds.mean).to(likeness.reader) @ likeness.reader)
        if self.telling.any() and len(self.excess):
            classmates = classmates_in(seeds.labels)(self.ends[1], stream(seeds.key, "classmates"))
            rows = (seeds.loader.alone(seeds.nodes[each]).to(seeds.group.device).x for each in (*self.ends, classmates))
            target, source, classmate = map(likeness.directions, rows)
            slope, bias = _chance_of_being_real((target * source).sum(dim=1), (target * classmate).sum(dim=1))
            likeness.coefficients.fill_(-slope)[-1] = bias
        seeds.group.share(likeness.coefficients, 0)
