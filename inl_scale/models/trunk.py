"""The backbone of the default network: one pass over the ego-graph, which all its members share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inl_scale.graph.schema import Schema
from inl_scale.invariance.masks import FeatureMask
from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.models.members import (
    DEGREE_COLUMNS,
    MEMBERS,
    NodeInputs,
    Round,
    SeedInputs,
    Sizes,
    filled_mean,
    mean_or_own,
)
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Fold, unmasked
from inl_scale.ops.sparse import Rows, dense, widened


class Trunk(Backbone):
    """The state is the aggregates so far, which are a node's numbers and their means at each hop, and then each
    member's own. The embedding has them side by side.
    """

    has_fixed_shapes = True
    reads_bfloat16_tables = True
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
        own = block.own(block.source_degree[:, None]).log1p()
        of_sources = block.source_degree.index_select(0, block.pattern.col).log1p()
        near = filled_mean(block, block.pattern.row_sums(block.weight * of_sources)[:, None], own)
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


MOST_DENSE = 256  # inputs that are read one by one; more are read as a bag of words
FURTHEST = 4.0  # deviations
FEW_CATEGORIES = 32  # of a column that is still read as numbers beside a bag of words
WORD_GAIN = 8.0  # the length of a typical bag of words, which then weighs as much as 64 standardised numbers
WEAKEST = 0.05  # correlation over an edge


def dense_inputs(schema: Schema, has_words: bool) -> np.ndarray:
    """Return the positions of the inputs that are read as numbers. The rest are the bag of words."""
    if not has_words:
        return np.arange(schema.width)
    groups = schema.features.groups
    is_dense = [group.kind == "number" or (group.kind == "flag" and len(group) <= FEW_CATEGORIES) for group in groups]
    return np.flatnonzero(np.repeat(is_dense, list(map(len, groups)))[schema.inputs])[:MOST_DENSE]


class Encoder(nn.Module):
    """Splits a node's inputs into dense numbers and a bag of words."""

    word_scales: Tensor  # of each input; 0 for the numbers
    picker: Tensor

    def __init__(self, schema: Schema, has_words: bool) -> None:
        super().__init__()
        self.has_words = has_words
        columns = dense_inputs(schema, has_words)
        self.numbers = len(columns)
        self.words = schema.width if has_words else 0
        picker = torch.zeros(schema.width, len(columns))
        picker[columns, torch.arange(len(columns))] = 1
        self.register_buffer("picker", picker, persistent=False)
        is_word = ~picker.any(dim=1)
        mean_squares = torch.tensor(schema.scaling.mean).square() + torch.tensor(schema.scaling.deviation).square()
        self.register_buffer("word_scales", WORD_GAIN * is_word / mean_squares[is_word].sum().clamp(min=1).sqrt())

    def read_numbers(self, x: Rows, fold: Fold) -> Tensor:
        projected = fold.projected(self.picker) if isinstance(fold, FeatureMask) else None
        if projected is None and not self.has_words:
            return dense(x)
        return widened(x @ (self.picker if projected is None else projected))

    def number_scales(self, fold: Fold) -> Tensor | None:
        """Return the feature mask's factors. They apply after standardising, which would otherwise undo them."""
        if fold is unmasked:
            return None
        scales = (
            fold.scales() if isinstance(fold, FeatureMask) else fold(self.picker.new_ones(len(self.picker), 1))[:, 0]
        )
        return scales @ self.picker if self.has_words else scales

    def read_words(self, x: Rows, weight: Tensor, fold: Fold) -> Tensor:
        return widened(x @ fold(self.word_scales[:, None] * weight))


class Aggregates(nn.Module):
    """Standardises a table of [nodes, hops, columns], and encodes it piecewise linearly (Gorishniy et al., 2022).

    There is a ramp for each quantile bin. A linear layer on the ramps can learn any curve, which is flat outside
    training's range.
    """

    center: Tensor
    inverse_scale: Tensor
    knots: Tensor
    slopes: Tensor

    def __init__(self, hops: int, columns: int, knots: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(hops, columns))
        self.register_buffer("inverse_scale", torch.ones(hops, columns))
        self.register_buffer("knots", torch.zeros(hops, columns, knots))
        self.register_buffer("slopes", torch.zeros(hops, columns, knots))

    def fit(self, table: Tensor) -> None:
        deviation = table.std(dim=0, correction=0)
        self.center.copy_(table.mean(dim=0))
        self.inverse_scale.copy_((deviation > 1e-6) / deviation.clamp(min=0.1))
        places = torch.linspace(0, len(table) - 1, self.knots.shape[-1] + 1).long()
        edges = table.sort(dim=0).values[places].movedim(0, -1)
        widths = edges.diff(dim=-1)
        self.knots.copy_(edges[..., :-1])
        self.slopes.copy_((widths > 1e-5) / widths.clamp(min=1e-5))

    def standardised(self, table: Tensor) -> Tensor:
        hops = table.shape[1]
        return ((table - self.center[:hops]) * self.inverse_scale[:hops]).clamp(-FURTHEST, FURTHEST)

    def ramps(self, table: Tensor) -> Tensor:
        return ((table[..., None] - self.knots) * self.slopes).clamp(0, 1) - 0.5 * (self.slopes > 0)


class Affinity(nn.Module):
    """A fixed weight for each edge, from the correlation r of its ends' labels that its features predict.

    The weight is r / (1 - r): about how many such edges a label carries over before it changes.
    """

    coefficients: Tensor

    def __init__(self, edge_features: int) -> None:
        super().__init__()
        self.register_buffer("coefficients", torch.zeros(edge_features + 1))

    def fit(self, edge_attr: Tensor, agreement: Tensor) -> None:
        """Ridge regression, which shrinks a rare kind of edge towards the mean."""
        mean = edge_attr.mean(dim=0)
        centred = edge_attr - mean
        gram = centred.T @ centred + 10 * torch.eye(len(mean))
        slope = torch.linalg.solve(gram, centred.T @ agreement)
        self.coefficients.copy_(torch.cat([slope, (agreement.mean() - mean @ slope)[None]]))

    def forward(self, edge_attr: Tensor) -> Tensor:
        coefficients = self.coefficients.to(edge_attr.device)
        correlation = ((edge_attr * coefficients[:-1]).sum(dim=1) + coefficients[-1]).clamp(WEAKEST, 1 - WEAKEST)
        return correlation / (1 - correlation) / WEAKEST
