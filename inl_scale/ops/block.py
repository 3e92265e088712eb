"""The edges of one round of message passing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from inl_scale.ops.memory import sent
from inl_scale.ops.rows import first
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
    edge_attr: Tensor | None = None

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
        return Block(pattern, self.weight, self.source_degree[sources], edge_attr=self.edge_attr), sources

    def to(self, device: torch.device) -> Block:
        """Of a compacted block."""
        pattern = self.pattern.rearranged(
            sent(self.pattern.row, device), sent(self.pattern.col, device), self.pattern.shape
        )
        edge_attr = None if self.edge_attr is None else sent(self.edge_attr, device)
        return Block(pattern, sent(self.weight, device), sent(self.source_degree, device), edge_attr=edge_attr)

    def masked(self, mask: Tensor | None) -> Block:
        return self if mask is None else replace(self, weight=self.weight * widened(mask))
