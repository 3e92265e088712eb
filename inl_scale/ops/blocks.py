"""What the kernels want of a batch: for each layer, the edges into just the nodes that the next one reads."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from inl_scale.ops.sparse import Pattern, Rows, SparseRows, first, moved, sent, spmm, widened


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
    edge_attr: Tensor | None = None

    @property
    def num_targets(self) -> int:
        return self.pattern.shape[0]

    def own(self, h: Tensor) -> Tensor:
        """The targets' rows of a per-source tensor."""
        if self.own_rows is not None:
            return widened(h.index_select(0, self.own_rows))
        return first(h, self.num_targets)

    def gather(self, h: Tensor) -> Tensor:
        """The weighted sum of h over each target's neighbours."""
        return spmm(self.pattern, self.weight, h)

    @cached_property
    def degree(self) -> Tensor:
        """The masked degree of each target."""
        return self.pattern.row_sums(self.weight)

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
        """Return the weights that `mean` gives the edges, and then 1 for each self-loop."""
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
        return Block(pattern, self.weight, self.source_degree[sources], edge_attr=self.edge_attr), sources

    def to(self, device: torch.device) -> Block:
        """Move a compacted block to a device."""
        pattern = self.pattern.rearranged(
            sent(self.pattern.row, device), sent(self.pattern.col, device), self.pattern.shape
        )
        edge_attr = None if self.edge_attr is None else sent(self.edge_attr, device)
        return Block(pattern, sent(self.weight, device), sent(self.source_degree, device), edge_attr=edge_attr)

    def masked(self, mask: Tensor | None) -> Block:
        return self if mask is None else replace(self, weight=self.weight * widened(mask))


_OF_EDGES = ("source", "target", "weight", "sample_scale", "edge_attr")


@dataclass
class Blocks:
    """Nodes are ordered by their distance from the seeds, and edges by their target."""

    n_id: Tensor
    source: Tensor
    target: Tensor
    weight: Tensor  # of each edge, times `sample_scale`
    degree: Tensor  # of each node in the whole graph, weighted
    nodes_within: list[int]  # [h]: the number of nodes at most h hops from a seed
    edges_within: list[int]  # [h]: the number of edges into those
    x: Rows
    summary: Tensor | None = None
    sample_scale: Tensor | None = None  # of each edge: its target's neighbours over those sampled
    labels: Tensor | None = None  # the known ones around each seed
    edge_attr: Tensor | None = None
    edited: bool = False  # so it may repeat an edge, or have a self-loop
    in_order: bool = False  # of their sources too
    _patterns: dict[int, Pattern] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, batch: Any, n_id: Tensor, x: Rows, neighbours: Tensor, degree: Tensor, edge_weight: Tensor | None = None
    ) -> Blocks:
        """Build blocks from a PyG batch. `neighbours` holds the whole graph's counts, for the nodes with a sample."""
        source, target = batch.edge_index
        sampled = torch.zeros_like(neighbours).index_add_(0, target, neighbours.new_ones(len(target)))
        scale = (neighbours / sampled).index_select(0, target)
        weight = scale if edge_weight is None else scale * edge_weight
        nodes_within = list(accumulate(batch.num_sampled_nodes))
        edges_within = list(accumulate([*batch.num_sampled_edges, 0]))
        return cls(n_id, source, target, weight, degree, nodes_within, edges_within, x, sample_scale=scale)

    @property
    def batch_size(self) -> int:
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

    def to(self, device: torch.device) -> Blocks:
        if self.n_id.device == self.source.device == device:
            return self
        own: dict[str, Any] = {name: moved(each, device) for name, each in vars(self).items() if isinstance(each, Rows)}
        return replace(self, **own)

    def compressed(self) -> Blocks:
        """Sort the edges and build each block's CSR and CSC now, so that a step on a GPU sorts nothing."""
        order = torch.argsort(self.target * len(self.n_id) + self.source)
        names = [name for name in _OF_EDGES if getattr(self, name) is not None]
        batch = replace(self, in_order=True, **{name: getattr(self, name)[order] for name in names})
        for hops in range(len(self.nodes_within)):
            batch.pattern(hops).compress()
        if isinstance(batch.x, SparseRows):
            batch.x.pattern.compress()
        return batch


class NodeRows:
    """A table with a row for each of some nodes, indexed by the nodes' own numbers. Any other node gets some row."""

    def __init__(self, nodes: Tensor, table: Tensor) -> None:
        self.nodes, self.order = nodes.sort()
        self.table = table

    def __getitem__(self, nodes: Tensor) -> Tensor:
        places = torch.searchsorted(self.nodes, nodes.contiguous()).clamp(max=len(self.nodes) - 1)
        return self.table[self.order[places]]
