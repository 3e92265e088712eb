"""A sampled set of ego-graphs, and the blocks of it that each layer needs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from inl_scale.graph.view import View
from inl_scale.ops.block import Block
from inl_scale.ops.rows import Rows, SparseRows, first, moved
from inl_scale.ops.sparse import Pattern
from inl_scale.sampling.plan import MicroBatch

_OF_EDGES = ("source", "target", "weight", "sample_scale", "edge_attr")


def full_block(view: View, targets: Tensor, most: int = -1, with_edge_attr: bool = False) -> Block:
    """The visible edges into `targets`, or `most` for each, with sources under their numbers in the view."""
    target, source, entries = view.incoming(targets, most)
    block = block_of(view, targets, target, source, entries)
    block.edge_attr = view.edge_attr(entries) if with_edge_attr else None
    if most < 0:
        return block
    return replace(block, weight=block.weight * view.sample_scale(targets, most)[block.pattern.row])


def block_of(view: View, targets: Tensor, target: Tensor, source: Tensor, entries: Tensor) -> Block:
    return Block(
        Pattern(target, source, (len(targets), view.num_nodes)), view.weights(entries), view.weighted_degree, targets
    )


@dataclass
class Batch:
    """Nodes are ordered by their distance from the seeds, and edges by their target."""

    nodes: Tensor
    source: Tensor
    target: Tensor
    weight: Tensor
    degree: Tensor
    nodes_within: list[int]  # [h]: the number of nodes at most h hops from a seed
    edges_within: list[int]  # [h]: the number of edges into those
    x: Rows
    summary: Tensor | None = None
    sample_scale: Tensor | None = None
    labels: Tensor | None = None  # the known ones around each seed
    edge_attr: Tensor | None = None
    edited: bool = False  # so it may repeat an edge, or have a self-loop
    in_order: bool = False  # of their sources too
    _patterns: dict[int, Pattern] = field(default_factory=dict, init=False)

    @property
    def num_seeds(self) -> int:
        return self.nodes_within[0]

    def pattern(self, hops: int) -> Pattern:
        """The edges into the nodes within `hops` of a seed. The outermost nodes have none."""
        last = len(self.nodes_within) - 1
        hops = min(hops, last)
        if hops not in self._patterns:
            shape = (self.nodes_within[hops], self.nodes_within[min(hops + 1, last)])
            row, col = (first(ends, self.edges_within[hops]) for ends in (self.target, self.source))
            self._patterns[hops] = Pattern(row, col, shape, self.edited, self.in_order)
        return self._patterns[hops]

    def block(self, hops: int, mask: Tensor | None = None) -> Block:
        pattern = self.pattern(hops)
        edges = pattern.row.shape[0]
        sample_scale = None if self.sample_scale is None else first(self.sample_scale, edges)
        block = Block(pattern, first(self.weight, edges), first(self.degree, pattern.shape[1]), None, sample_scale)
        block.edge_attr = None if self.edge_attr is None else first(self.edge_attr, edges)
        return block.masked(None if mask is None else first(mask, edges))

    def to(self, device: torch.device) -> Batch:
        if self.nodes.device == device:
            return self
        own: dict[str, Any] = {name: moved(each, device) for name, each in vars(self).items() if isinstance(each, Rows)}
        return replace(self, **own)

    def compressed(self) -> Batch:
        """With its edges in CSR order and each block's CSR and CSC ready, so that a step on a GPU sorts nothing."""
        order = torch.argsort(self.target * len(self.nodes) + self.source)
        names = [name for name in _OF_EDGES if getattr(self, name) is not None]
        batch = replace(self, in_order=True, **{name: getattr(self, name)[order] for name in names})
        for hops in range(len(self.nodes_within)):
            batch.pattern(hops).compress()
        if isinstance(batch.x, SparseRows):
            batch.x.pattern.compress()
        return batch


Part = tuple[MicroBatch, Batch]
