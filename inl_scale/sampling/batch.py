"""A sampled set of ego-graphs, and the blocks of it that each layer needs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from inl_scale.graph.features import Rows, SparseRows, moved
from inl_scale.graph.view import View
from inl_scale.ops.memory import sent
from inl_scale.ops.sparse import Pattern, spmm, widened
from inl_scale.sampling.plan import MicroBatch


def first(rows: Tensor, count: int) -> Tensor:
    """Even a slice of all rows would cost a pass over them in each derivative."""
    return rows if len(rows) == count else rows[:count]


@dataclass
class Block:
    """One round of message passing, from source nodes to target nodes.

    `weight` includes the edge's own weight, its mask, and the scale from the sample to the full
    neighbourhood. Every target is also a source.
    """

    pattern: Pattern  # rows are targets, columns are sources
    weight: Tensor
    source_degree: Tensor  # stored and unmasked
    own_rows: Tensor | None = None  # the targets among the sources; None when they come first
    sample_scale: Tensor | None = None  # of each edge: its target's neighbours over those sampled

    @property
    def num_targets(self) -> int:
        return self.pattern.shape[0]

    def own(self, h: Tensor) -> Tensor:
        """The targets' rows of a per-source tensor."""
        if self.own_rows is not None:
            return h.index_select(0, self.own_rows)
        return first(h, self.num_targets)

    def gather(self, h: Tensor) -> Tensor:
        """The weighted sum of h over each target's neighbours."""
        return spmm(self.pattern, self.weight, h)

    @cached_property
    def degree(self) -> Tensor:
        """The masked degree of each target."""
        return self.weight.new_zeros(self.num_targets).index_add(0, self.pattern.row, self.weight)

    @property
    def _share(self) -> Tensor:
        """Dividing once for each target is much cheaper to differentiate than dividing what it gathers."""
        return self.degree.clamp(min=1).reciprocal()

    def mean(self, h: Tensor) -> Tensor:
        """`gather` over the masked degree, taken as at least 1."""
        return self.gather(h) * self._share[:, None]

    def with_loops(self) -> Pattern:
        """The pattern with an entry after the edges from each target to itself."""
        targets = torch.arange(self.num_targets, device=self.weight.device)
        return self.pattern.rearranged(
            torch.cat([self.pattern.row, targets]),
            torch.cat([self.pattern.col, targets if self.own_rows is None else self.own_rows]),
            self.pattern.shape,
        )

    def mean_weight_with_loops(self) -> Tensor:
        """For that pattern: the weights that `mean` gives the edges, and then 1 for each loop."""
        weight = self.weight * self._share.index_select(0, self.pattern.row)
        return torch.cat([weight, weight.new_ones(self.num_targets)])

    def unscaled_weight(self) -> Tensor:
        return self.weight if self.sample_scale is None else self.weight / self.sample_scale

    def compacted(self) -> tuple[Block, Tensor]:
        """The block on just the sources that it reads, with its targets first; and those sources."""
        assert self.own_rows is not None
        read, column = self.pattern.col.unique(return_inverse=True)
        sources = torch.cat([self.own_rows, read])
        shape = (self.num_targets, len(sources))
        pattern = self.pattern.rearranged(self.pattern.row, column + self.num_targets, shape)
        return Block(pattern, self.weight, self.source_degree[sources]), sources

    def to(self, device: torch.device) -> Block:
        """Of a compacted block."""
        pattern = self.pattern.rearranged(
            sent(self.pattern.row, device), sent(self.pattern.col, device), self.pattern.shape
        )
        return Block(pattern, sent(self.weight, device), sent(self.source_degree, device))

    def masked(self, mask: Tensor | None) -> Block:
        return self if mask is None else replace(self, weight=self.weight * widened(mask))


def full_block(view: View, targets: Tensor, most: int = -1) -> Block:
    """The visible edges into `targets`, or `most` for each, with sources under their numbers in the view."""
    block = block_of(view, targets, *view.incoming(targets, most))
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
    may_repeat: bool = False  # an edge, or a self-loop, which only an editor adds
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
            self._patterns[hops] = Pattern(row, col, shape, self.may_repeat, self.in_order)
        return self._patterns[hops]

    def block(self, hops: int, mask: Tensor | None = None) -> Block:
        pattern = self.pattern(hops)
        edges = len(pattern.row)
        sample_scale = None if self.sample_scale is None else first(self.sample_scale, edges)
        block = Block(pattern, first(self.weight, edges), first(self.degree, pattern.shape[1]), None, sample_scale)
        return block.masked(None if mask is None else first(mask, edges))

    def to(self, device: torch.device) -> Batch:
        if self.nodes.device == device:
            return self
        own: dict[str, Any] = {name: moved(each, device) for name, each in vars(self).items() if isinstance(each, Rows)}
        return replace(self, **own)

    def compressed(self) -> Batch:
        """With its edges in CSR order and each block's CSR and CSC ready, so that a step on a GPU sorts nothing."""
        order = torch.argsort(self.target * len(self.nodes) + self.source)
        names = [name for name in ("source", "target", "weight", "sample_scale") if getattr(self, name) is not None]
        batch = replace(self, in_order=True, **{name: getattr(self, name)[order] for name in names})
        for hops in range(len(self.nodes_within)):
            batch.pattern(hops).compress()
        if isinstance(batch.x, SparseRows):
            batch.x.pattern.compress()
        return batch


Part = tuple[MicroBatch, Batch]
