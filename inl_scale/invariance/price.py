"""What the masks pay for keeping what tells the environment, with the class held fixed. Nothing else pushes them."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from inl_scale.invariance.anova import Anova
from inl_scale.invariance.masks import EdgeWeights, SoftFeatureMask
from inl_scale.invariance.seeds import Seeds
from inl_scale.loader.plan import MicroBatch
from inl_scale.loader.samplers import draw_edges
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import key_of, stream
from inl_scale.ops.sparse import Pattern

DRAWN_EDGES = 4096
PRICE = 3.0


class MaskPrice:
    """Ranks that share a loader draw the same edges, and so get the same price."""

    def __init__(self, seeds: Seeds, table: np.ndarray, anova: Anova, with_neighbours: bool) -> None:
        device = seeds.group.device
        telling = anova.environment_signal * (anova.invariant_share < 0.5) * anova.has_variant_columns
        self.telling = torch.from_numpy(telling / max(telling.sum(), 1e-30)).to(device)

        # Edges between training nodes, as positions among those.
        order = np.argsort(seeds.nodes)
        graph = seeds.loader.own_source().graph
        into = torch.as_tensor(seeds.nodes, device=graph.degree.device).long()
        count = DRAWN_EDGES * bool(graph.degree[into].any())
        ends = torch.stack(draw_edges(graph, count, stream(seeds.key, "price"), into)[:2]).cpu().numpy()
        places = order[np.searchsorted(seeds.nodes, ends, sorter=order).clip(max=len(order) - 1)]
        places = places[:, (seeds.nodes[places] == ends).all(axis=0) & (ends[0] != ends[1])]

        one, other = (seeds.label_columns(each) @ anova.prior for each in places)
        excess = (table[places[0]] == table[places[1]]) - (one * other).sum(axis=1)
        self.excess = torch.from_numpy(excess).to(device)  # of lying inside an environment, over what classes explain

        members, pairs = np.unique(places, return_inverse=True)
        plan = [MicroBatch(seeds.nodes[members], key_of(seeds.key, "price"))]
        self.blocks = next(seeds.loader.blocks(plan, Group(), with_neighbours))[1].to(device)
        target, source = torch.from_numpy(pairs.reshape(2, -1)).to(device)
        self.pairs = Pattern(target, source, (len(members), len(members)), True)

    def of_features(self, mask: SoftFeatureMask) -> Tensor:
        kept = mask.invariance()
        return PRICE * self.telling.to(kept) @ kept

    def of_edges(self, mask: EdgeWeights) -> Tensor:
        kept = mask(self.blocks, self.pairs)
        return PRICE * (self.excess.to(kept) @ kept / kept.sum().clamp(min=1e-6)).abs()
