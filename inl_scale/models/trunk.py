"""The backbone of the default network: one pass over the ego-graph, which all its members share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.models.encoding import Affinity, Aggregates, Encoder
from inl_scale.models.members import DEGREE_COLUMNS, MEMBERS, NodeInputs, Round, SeedInputs, Sizes, mean_or_own
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Fold
from inl_scale.ops.sparse import Rows, widened


class Trunk(Backbone):
    """The state is the aggregates so far, which are a node's numbers and their means at each hop, and then each
    member's own. The embedding has them side by side.
    """

    has_fixed_shapes = True
    settings_read = ("members",)

    def __init__(self, shape: Shape, encoder: Encoder, sizes: Sizes, names: tuple[str, ...]) -> None:
        super().__init__(shape)
        self.reads_edge_attr = shape.edge_features > 0
        self.encoder = encoder
        self.sizes = sizes
        self.aggregates = Aggregates(shape.layers + 1, sizes.columns, sizes.knots)
        self.affinity = Affinity(shape.edge_features) if shape.edge_features else None
        self.members: Any = nn.ModuleDict({name: MEMBERS[name](sizes) for name in names})

    def _masked(self, table: Tensor, fold: Fold) -> Tensor:
        """Apply the feature mask to a table whose third axis is the columns."""
        scales = self.encoder.number_scales(fold)
        if scales is None:
            return table
        scales = nn.functional.pad(scales, (DEGREE_COLUMNS, 0), value=1.0)
        return table * (scales if table.ndim == 3 else scales[:, None])

    def _standardised(self, table: Tensor, fold: Fold) -> Tensor:
        return self._masked(self.aggregates.standardised(table), fold)

    def node_inputs(self, x: Rows, numbers: Tensor, fold: Fold) -> NodeInputs:
        def standardised() -> Tensor:
            table = nn.functional.pad(numbers, (DEGREE_COLUMNS, 0))[:, None]
            return self._standardised(table, fold)[:, 0, DEGREE_COLUMNS:]

        return NodeInputs(partial(self.encoder.read_words, x, fold=fold), _once(standardised))

    def start(self, x: Rows, fold: Fold) -> State:
        numbers = self.encoder.read_numbers(x, fold)
        nodes = self.node_inputs(x, numbers, fold)
        states = [member.start(nodes) for member in self.members.values()]
        return numbers, *(numbers.detach()[:, :0] if state is None else state for state in states)

    def with_affinity(self, block: Block) -> Block:
        return block if self.affinity is None else block.masked(self.affinity(block.edge_attr))

    def _next_aggregates(self, layer: int, block: Block, table: Tensor) -> Tensor:
        if layer:
            return torch.cat([block.own(table), mean_or_own(block, table[:, -self.sizes.columns :])], dim=1)
        log_degree = block.source_degree.log1p()[:, None]
        own = block.own(log_degree)
        near = mean_or_own(block, log_degree)
        # The neighbours' own relative degrees would need one more hop, so their column stays 0.
        return torch.cat([own, own - near, block.own(table), near, 0 * own, mean_or_own(block, table)], dim=1)

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        by_affinity = self.with_affinity(block)
        table = self._next_aggregates(layer, by_affinity, state[0])
        by_hop = table.unflatten(1, (layer + 2, self.sizes.columns))
        edges = Round(block, by_affinity, partial(self._standardised, by_hop, fold))
        states = (table, *(member.step(layer, edges, own) for member, own in zip(self.members.values(), state[1:])))
        return (torch.cat(states, dim=1),) if layer + 1 == self.shape.layers else states

    @property
    def widths(self) -> list[int]:
        """The widths of the parts of the embedding."""
        aggregates = (self.shape.layers + 1) * self.sizes.columns
        return [aggregates, *(member.state_width for member in self.members.values())]

    def split(self, embedding: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the aggregates as [nodes, hops + 1, columns], and each member's state."""
        table, *states = embedding.split(self.widths, dim=1)
        return table.unflatten(1, (self.shape.layers + 1, self.sizes.columns)), dict(zip(self.members, states))

    def logits(self, embedding: Tensor, smoothed: Tensor, labels: Tensor, statistics: Tensor, fold: Fold) -> Tensor:
        """Return [nodes, members, outputs]."""
        table, states = self.split(embedding)
        states["smooth"] = smoothed
        ramps = _once(lambda: self._masked(self.aggregates.ramps(table), fold))
        seeds = SeedInputs(self._standardised(table, fold), ramps, labels, statistics)
        return torch.stack(
            [widened(member.logits(seeds, states[name])) for name, member in self.members.items()], dim=1
        )


def _once(compute: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """`functools.cache` would take longer to set up than the step's small operations do to run."""
    held: list[Tensor] = []

    def result() -> Tensor:
        if not held:
            held.append(compute())
        return held[0]

    return result


class Smoothing(Backbone):
    """Averages the hidden layer of the `smooth` member over the graph. It has no weights of its own."""

    trunk: Trunk

    def __init__(self, trunk: Trunk, rounds: int) -> None:
        super().__init__(replace(trunk.shape, layers=rounds if "smooth" in trunk.members else 0))
        vars(self)["trunk"] = trunk  # as no submodule, or its weights would be saved twice
        self.reads_edge_attr = trunk.reads_edge_attr

    def start(self, x: Rows, fold: Fold) -> State:
        trunk = self.trunk
        numbers = trunk.encoder.read_numbers(x, fold)
        if "smooth" not in trunk.members:
            return (numbers[:, :0],)
        return (trunk.members["smooth"].hidden(trunk.node_inputs(x, numbers, fold)),)

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        """A node counts as much as its average edge."""
        weighted = self.trunk.with_affinity(block)
        own = (weighted.degree / block.degree.clamp(min=1e-6)).clamp(min=1)[:, None]
        return ((own * block.own(state[0]) + weighted.gather(state[0])) / (own + weighted.degree[:, None]),)
