"""A sampled set of ego-graphs, and the blocks of it that each layer needs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from inl_scale.graph.features import Rows, SparseRows
from inl_scale.graph.view import View
from inl_scale.ops.sparse import Pattern, spmm, widened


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
        return h if len(h) == self.num_targets else h[: self.num_targets]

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

    def masked(self, mask: Tensor | None) -> Block:
        return self if mask is None else replace(self, weight=self.weight * widened(mask))


def full_block(view: View, targets: Tensor) -> Block:
    """All visible edges into `targets`, with sources under their numbers in the view."""
    return block_of(view, targets, *view.incoming(targets))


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

    @property
    def num_seeds(self) -> int:
        return self.nodes_within[0]

    def block(self, hops: int, mask: Tensor | None = None) -> Block:
        """The edges into the nodes within `hops` of a seed. The outermost nodes have none."""
        last = len(self.nodes_within) - 1
        shape = (self.nodes_within[min(hops, last)], self.nodes_within[min(hops + 1, last)])
        edges = self.edges_within[min(hops, last)]
        block = Block(
            Pattern(self.target[:edges], self.source[:edges], shape, self.may_repeat),
            self.weight[:edges],
            self.degree[: shape[1]],
            sample_scale=None if self.sample_scale is None else self.sample_scale[:edges],
        )
        return block.masked(mask if mask is None or len(mask) == edges else mask[:edges])

    def to(self, device: torch.device) -> Batch:
        """Copy to a GPU through pinned memory, without making the host wait."""
        if self.nodes.device == device:
            return self

        def move(tensor: Tensor) -> Tensor:
            return tensor.pin_memory().to(device, non_blocking=True)

        moved: dict[str, Any] = {name: move(value) for name, value in vars(self).items() if isinstance(value, Tensor)}
        batch = replace(self, **moved)
        if isinstance(self.x, SparseRows):
            pattern = self.x.pattern
            batch.x = SparseRows(Pattern(move(pattern.row), move(pattern.col), pattern.shape), move(self.x.values))
        return batch
