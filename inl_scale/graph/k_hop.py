"""Some nodes of a view with their surroundings, as a small graph of its own. Its cost follows its size alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.view import View
from inl_scale.ops.memory import scratch
from inl_scale.ops.sparse import Rows, moved


class KHopGraph(View):
    """`members` are its nodes' numbers in the whole view: the chosen ones first, and then hop by hop.

    The outermost nodes have no edges here, but keep their `weighted_degree`.
    """

    nodes_within: list[int]  # [h]: the number of its nodes at most h hops from a chosen one

    def __init__(
        self,
        whole: View,
        members: Tensor,
        degree: Tensor,
        indices: Tensor,
        weight: Tensor | None,
        entries: Tensor | None,
    ) -> None:
        self.entries = entries  # in the whole view, where edges carry anything
        self.whole = whole
        self.members = members
        self.schema = whole.schema
        self.tier = whole.tier
        self.dtype = whole.dtype
        self.device = whole.device
        self.num_nodes = len(members)
        self.degree = torch.nn.functional.pad(degree, (0, len(members) - len(degree)))
        self.indptr = torch.nn.functional.pad(self.degree.cumsum(0), (1, 0))
        self.indices = indices
        self._weight = weight
        self._total_weight = whole.weighted_degree_of(members) * self.schema.weight_scale
        self.features = self._features_of

    def _features_of(self, nodes: Tensor) -> Rows:
        return moved(self.whole.features(self.members[nodes.to(self.members.device)]), self.device)

    def _in_whole(self, entries: Tensor) -> Tensor:
        assert self.entries is not None
        return self.entries.index_select(0, entries.to(self.entries.device))

    def edge_attr(self, entries: Tensor) -> Tensor:
        return self.whole.edge_attr(self._in_whole(entries)).to(self.device)

    def in_store(self, nodes: Tensor) -> tuple[View, np.ndarray]:
        return self.whole.in_store(self.members[nodes.to(self.members.device)])

    def own_weights(self, entries: Tensor) -> Tensor:
        is_uncut = (self.weights(entries) > 0).to(self.dtype)
        if self.entries is None:
            return is_uncut
        return is_uncut * self.whole.own_weights(self._in_whole(entries)).to(self.device)

    def cut(self, is_cut: Tensor) -> None:
        """Give no weight to the entries in a mask. A copy may do so, and leave the original as it was."""
        entries = torch.arange(len(self.indices), device=self.device)
        self._weight = self.weights(entries) * self.schema.weight_scale * ~is_cut

    def move_to(self, device: torch.device) -> None:
        self.device = device
        for name in ("degree", "indptr", "indices", "_weight", "_total_weight"):
            if (tensor := getattr(self, name)) is not None:
                setattr(self, name, tensor.to(device))


def _joined(parts: list[Tensor], like: Tensor) -> Tensor:
    return torch.cat([like, *parts], out=scratch((sum(map(len, parts)),), like.dtype, like.device))


def k_hop_graph(view: View, nodes: Tensor, fanout: Sequence[int], most_nodes: float = torch.inf) -> KHopGraph | None:
    """Cut out a hop for each entry of `fanout`, where -1 takes all neighbours. Return None if that is too large."""
    position = view.free_positions
    hops = [nodes]
    count = len(nodes)
    degrees = [view.degree[:0]]
    indices = []
    weights = []
    whole_entries = []
    keeps_entries = view.schema.weighted or view.schema.edges
    is_weighted = view.weighted or max(fanout, default=-1) > 0
    position[nodes] = torch.arange(count, dtype=position.dtype, device=view.device)
    try:
        for most in fanout:
            frontier = hops[-1]
            hops.append(nodes[:0])
            for chunk in view.chunks(frontier):
                target, source, entries = view.incoming(chunk, most)
                new = source[position.index_select(0, source) < 0].unique()
                position[new] = torch.arange(count, count + len(new), dtype=position.dtype, device=view.device)
                hops[-1] = torch.cat([hops[-1], new])
                count += len(new)
                if count > most_nodes:
                    return None
                degrees.append(view.taken(chunk, most))
                indices.append(position.index_select(0, source))
                if keeps_entries:
                    whole_entries.append(entries)
                if is_weighted:
                    scale = view.sample_scale(chunk, most).index_select(0, target)
                    weights.append(view.weights(entries) * scale * view.schema.weight_scale)
    finally:
        members = torch.cat(hops)
        position[members] = -1
    weight = _joined(weights, position.new_empty(0, dtype=view.dtype)) if is_weighted else None
    kept = _joined(whole_entries, nodes[:0]) if keeps_entries else None
    k_hop = KHopGraph(view, members, torch.cat(degrees), _joined(indices, position[:0]), weight, kept)
    k_hop.nodes_within = np.cumsum(list(map(len, hops))).tolist()
    return k_hop
