"""The members of the default network. Each gives logits of its own, and is trained on its own loss."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from inl_scale.models.gcn import propagate
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Affine, LayerNorm, activate_, affine, glorot, product
from inl_scale.ops.sparse import spmm, widened

DEGREE_COLUMNS = 2  # of the aggregates, before the numbers: the log degree, and that less the neighbours' mean
GATES = 4
LABEL_GAIN = 4.0  # brings mean labels, which lie within 1, to the scale of standardised numbers
RAMP_GAIN = 0.5
WORD_DROPOUT = 0.5  # after a layer that reads a bag of words


@dataclass(frozen=True)
class Sizes:
    columns: int  # of the aggregates
    words: int
    hops: int
    knots: int
    hidden: int
    outputs: int
    edge_features: int
    dropout: float
    labels: tuple[int, int]  # the shape of a node's labels nearby
    statistics: tuple[int, int]  # and of its target statistics


@dataclass
class NodeInputs:
    """Some nodes' own features. Both are computed only when a member asks."""

    words_times: Callable[[Tensor], Tensor]
    numbers: Callable[[], Tensor]  # standardised


@dataclass
class Round:
    """One round's edges, under the edge mask alone and under the affinity of their kinds too."""

    block: Block
    by_affinity: Block
    standardised: Callable[[], Tensor]  # the targets' aggregates so far


@dataclass
class SeedInputs:
    """What the members read of the nodes that they predict."""

    standardised: Tensor  # [seeds, hops + 1, columns]
    ramps: Callable[[], Tensor]  # [seeds, hops + 1, columns, knots]
    labels: Tensor
    statistics: Tensor


def filled_mean(block: Block, sums: Tensor, own: Tensor) -> Tensor:
    """Turn weighted sums over the neighbours into means. A node with no edge stands in for its neighbours."""
    degree = block.degree[:, None]
    return torch.addcmul(sums, (1 - degree).clamp(min=0), own) / degree.clamp(min=1)


def mean_or_own(block: Block, h: Tensor) -> Tensor:
    return filled_mean(block, block.gather(h), block.own(h))


class Reader(nn.Module):
    """A linear map of a table with several axes. Its weight keeps those axes, so that `--start-from` can grow each."""

    def __init__(self, shape: tuple[int, ...], outputs: int, is_zero: bool = False) -> None:
        super().__init__()
        bound = 0 if is_zero else max(1, math.prod(shape)) ** -0.5
        self.weight = nn.Parameter(bound * (2 * torch.rand(*shape, outputs) - 1))

    def forward(self, table: Tensor) -> Tensor:
        return product(table.flatten(1), self.weight.flatten(0, -2))


class LabelReader(nn.Module):
    """Adds to its input a linear map of the target statistics and, if the member reads them, of the labels nearby."""

    def __init__(self, sizes: Sizes, reads_labels: bool, outputs: int, is_zero: bool = True) -> None:
        super().__init__()
        self.labels = Reader(sizes.labels, outputs, is_zero) if reads_labels else None
        self.statistics = Reader(sizes.statistics, outputs, is_zero) if sizes.statistics[0] else None

    def forward(self, h: Tensor, seeds: SeedInputs) -> Tensor:
        for reader, table in ((self.labels, seeds.labels), (self.statistics, seeds.statistics)):
            h = h if reader is None else h + reader(LABEL_GAIN * table)
        return h


def _word_weights(sizes: Sizes, width: int) -> nn.Parameter | None:
    return nn.Parameter(0.02 * torch.randn(sizes.words, width)) if sizes.words else None


class Member(nn.Module):
    """A member may keep a state for each node, which passes over the edges beside the shared aggregates.

    Only a member that `counts` reads degrees as they are. They grow as later nodes join a graph.
    """

    decay = 1.0  # times `weight_decay`
    state_width = 0  # after the last round

    def __init__(self, sizes: Sizes, counts: bool = False, reads_labels: bool = False) -> None:
        super().__init__()
        self.sizes = sizes
        self.reads_labels = reads_labels
        self.first_column = 0 if counts else 1
        self.columns = sizes.columns - self.first_column
        self.bias = nn.Parameter(torch.zeros(sizes.outputs))
        self.build()

    def build(self) -> None:
        raise NotImplementedError

    def start(self, nodes: NodeInputs) -> Tensor | None:
        return None

    def step(self, layer: int, edges: Round, state: Tensor) -> Tensor:
        return edges.block.own(state)

    def logits(self, seeds: SeedInputs, state: Tensor) -> Tensor:
        raise NotImplementedError

    def activate(self, h: Tensor, dropout: float | None = None) -> Tensor:
        """A member's own rate of `dropout` applies only where the run has any."""
        rate = self.sizes.dropout and (dropout or self.sizes.dropout)
        return activate_(h, rate if self.training else 0.0)


class Linear(Member):
    """Linear in a node's features and in their means at each hop."""

    def build(self) -> None:
        sizes = self.sizes
        self.decay = 1.0 if self.reads_labels else 0.5 if sizes.words else 3.0
        self.numbers = Reader((sizes.hops + 1, self.columns), sizes.outputs, is_zero=True)
        self.words = nn.Parameter(torch.zeros(sizes.words, sizes.hops + 1, sizes.outputs)) if sizes.words else None
        self.state_width = sizes.outputs if sizes.words else 0
        self.plus_labels = LabelReader(sizes, self.reads_labels, sizes.outputs)

    def start(self, nodes: NodeInputs) -> Tensor | None:
        return None if self.words is None else nodes.words_times(self.words.flatten(1))

    def step(self, layer: int, edges: Round, state: Tensor) -> Tensor:
        """Horner's rule: the logits for the furthest hop move one hop nearer, and join that hop's."""
        if self.words is None:
            return edges.block.own(state)
        nearer, furthest = state.split([state.shape[1] - self.state_width, self.state_width], dim=1)
        moved = mean_or_own(edges.by_affinity, furthest)
        return edges.block.own(nearer) + nn.functional.pad(moved, (nearer.shape[1] - self.state_width, 0))

    def logits(self, seeds: SeedInputs, state: Tensor) -> Tensor:
        logits = self.numbers(seeds.standardised[:, :, self.first_column :]) + self.bias
        return self.plus_labels(logits + state if self.state_width else logits, seeds)


class Curves(Member):
    """An MLP on the piecewise-linear encoding of the aggregates. Like boosted trees, it learns any curve."""

    def build(self) -> None:
        sizes = self.sizes
        shape = (sizes.hops + 1, self.columns, sizes.knots)
        self.decay = 0.5 if self.reads_labels else 1.0
        self.skip = Reader(shape, sizes.outputs, is_zero=True)
        self.entry = Reader(shape, sizes.hidden)
        self.entry_bias = nn.Parameter(torch.zeros(sizes.hidden))
        self.entry_labels = LabelReader(sizes, self.reads_labels, sizes.hidden, is_zero=False)
        self.output = glorot(sizes.hidden, sizes.outputs)
        self.plus_labels = LabelReader(sizes, self.reads_labels, sizes.outputs)

    def logits(self, seeds: SeedInputs, state: Tensor) -> Tensor:
        ramps = RAMP_GAIN * seeds.ramps()[:, :, self.first_column :]
        h = self.activate(self.entry_labels(self.entry(ramps) + self.entry_bias, seeds))
        return self.plus_labels(self.skip(ramps) + affine(h, self.output, self.bias), seeds)


class Deep(Member):
    """Residual message passing with layer norm, which keeps a node apart from its neighbours.

    Its first layer reads the shared aggregates, so dense features are never transformed at the outermost hop.
    Where edges have features or kinds, those gate the messages, each gate for its own group of channels.
    """

    def build(self) -> None:
        sizes = self.sizes
        hidden = self.state_width = sizes.hidden
        gates = GATES if sizes.edge_features else 0
        self.decay = 2.0 if sizes.words else 0.3
        self.entry = Reader((2, self.columns), hidden)
        self.entry_bias = nn.Parameter(torch.zeros(hidden))
        self.words = _word_weights(sizes, 2 * hidden)
        self.message = Reader((sizes.columns - DEGREE_COLUMNS,), hidden) if gates else None
        self.gates = nn.ModuleList(Affine(sizes.edge_features, gates) for _ in range(sizes.hops if gates else 0))
        self.entry_of_gates = glorot(gates, hidden) if gates else None
        self.norm = nn.ModuleList(LayerNorm(hidden) for _ in range(sizes.hops))
        self.inner = nn.ModuleList(Affine(2 * hidden + gates, hidden) for _ in range(sizes.hops - 1))
        self.outer = nn.ModuleList(Affine(hidden, hidden) for _ in range(sizes.hops - 1))
        self.output = glorot(hidden, sizes.outputs)
        self.plus_labels = LabelReader(sizes, self.reads_labels, sizes.outputs)

    def start(self, nodes: NodeInputs) -> Tensor | None:
        """Return each node's message for the first layer. With words, its own term of that layer comes before."""
        state = None if self.words is None else nodes.words_times(self.words)
        if self.message is None:
            return state
        message = widened(self.message(nodes.numbers()))
        return message if state is None else state + nn.functional.pad(message, (self.sizes.hidden, 0))

    def _messages(self, layer: int, block: Block, h: Tensor) -> list[Tensor]:
        """Return the mean message, and then the mean of each gate if there are any."""
        if not self.gates:
            return [mean_or_own(block, h)]
        weights = widened(self.gates[layer](block.edge_attr)).sigmoid() * block.weight[:, None]
        totals = block.pattern.row_sums(weights)
        groups = zip(weights.unbind(dim=1), h.tensor_split(GATES, dim=1), totals.unbind(dim=1))
        means = [spmm(block.pattern, weight, channels) / (total[:, None] + 0.5) for weight, channels, total in groups]
        return [torch.cat(means, dim=1), 2 * totals / block.degree.clamp(min=1)[:, None]]

    def _first_layer(self, edges: Round, state: Tensor) -> Tensor:
        h = self.entry(edges.standardised()[:, :, self.first_column :]) + self.entry_bias
        if self.words is not None:
            own, state = state.split(self.sizes.hidden, dim=1)
            h = h + edges.block.own(own)
        if state.shape[1]:
            mean, *gates = self._messages(0, edges.block, state)
            h = h + mean if self.entry_of_gates is None else h + mean + gates[0] @ self.entry_of_gates
        return widened(self.activate(h))

    def step(self, layer: int, edges: Round, state: Tensor) -> Tensor:
        """Between layers, the state is [LayerNorm(h), h]."""
        h = self._later_layer(layer, edges.block, state) if layer else self._first_layer(edges, state)
        return h if layer + 1 == self.sizes.hops else torch.cat([widened(self.norm[layer](h)), h], dim=1)

    def _later_layer(self, layer: int, block: Block, state: Tensor) -> Tensor:
        normalised, h = block.own(state).chunk(2, dim=1)
        inputs = torch.cat([normalised, *self._messages(layer, block, state[:, : self.sizes.hidden])], dim=1)
        return h + self.outer[layer - 1](self.activate(self.inner[layer - 1](inputs)))

    def logits(self, seeds: SeedInputs, state: Tensor) -> Tensor:
        return self.plus_labels(affine(self.norm[-1](state), self.output, self.bias), seeds)


class OneHiddenLayer(Member):
    """The weights of an MLP on a node's own features, for the two members that spread its hidden layer."""

    def build(self) -> None:
        sizes = self.sizes
        self.entry = Reader((sizes.columns - DEGREE_COLUMNS,), sizes.hidden)
        self.entry_bias = nn.Parameter(torch.zeros(sizes.hidden))
        self.words = _word_weights(sizes, sizes.hidden)
        self.output = glorot(sizes.hidden, sizes.outputs)

    def hidden(self, nodes: NodeInputs) -> Tensor:
        h = widened(self.entry(nodes.numbers())) + self.entry_bias
        return h if self.words is None else h + nodes.words_times(self.words)


class Convolution(OneHiddenLayer):
    """A GCN. It averages a node in with its neighbours, which is the right prior where they are alike."""

    decay = 0.5

    def build(self) -> None:
        super().build()
        self.state_width = self.sizes.hidden

    def start(self, nodes: NodeInputs) -> Tensor:
        return self.hidden(nodes)

    def step(self, layer: int, edges: Round, state: Tensor) -> Tensor:
        h = propagate(edges.block, state)
        return h if layer else self.activate(h, WORD_DROPOUT)

    def logits(self, seeds: SeedInputs, state: Tensor) -> Tensor:
        return affine(state, self.output, self.bias)


class Smooth(OneHiddenLayer):
    """An MLP that trains on each node alone, and predicts with its hidden layer averaged over the graph.

    It cannot memorise the training graph, so it carries over to a separate one (after Liu et al., 2024).
    """

    decay = 0.3

    def logits(self, seeds: SeedInputs, state: Tensor) -> Tensor:
        return affine(self.activate(state.clone(), WORD_DROPOUT), self.output, self.bias)


MEMBERS: dict[str, Callable[[Sizes], Member]] = {
    "linear": Linear,
    "linear+labels": partial(Linear, reads_labels=True),
    "curves": Curves,
    "curves+degrees": partial(Curves, counts=True),
    "curves+labels": partial(Curves, reads_labels=True),
    "curves+degrees+labels": partial(Curves, counts=True, reads_labels=True),
    "deep": Deep,
    "gcn": Convolution,
    "smooth": Smooth,
}
