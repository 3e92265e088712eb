"""The shape of a backbone, which lets one definition serve sampled batches and exact inference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from inl_scale.graph.features import Rows
from inl_scale.ops.activation import activate_
from inl_scale.sampling.batch import Batch, Block

State = tuple[Tensor, ...]
# Folds the feature mask into first-layer weights of shape [features, any]: x @ fold(W) is masked x, times W.
Fold = Callable[[Tensor], Tensor]


def unmasked(weight: Tensor) -> Tensor:
    return weight


@dataclass(frozen=True, kw_only=True)
class Shape:
    features: int
    hidden: int
    layers: int
    dropout: float = 0.0
    heads: int = 1

    @property
    def wide(self) -> bool:
        """Whether to project features before gathering them. The result is the same; the cost is not."""
        return self.features > max(128, 2 * self.hidden)

    @property
    def widths(self) -> list[int]:
        """The input width of each layer."""
        return [self.features, *[self.hidden] * (self.layers - 1)]


def glorot(*shape: int) -> nn.Parameter:
    bound = (6 / (shape[-2] + shape[-1])) ** 0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def affine(x: Rows, weight: Tensor, bias: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        return x @ weight + bias
    if 4 * x.shape[1] <= weight.shape[1]:  # a column of ones is cheaper than passes over the wide output
        # MKL multiplies thin matrices three times faster when the weight is laid out by output.
        return torch.cat([x, x.new_ones(len(x), 1)], dim=1) @ torch.cat([weight.T, bias[:, None]], dim=1).T
    return torch.addmm(bias, x, weight)


class Affine(nn.Module):
    """A linear layer whose weight is [inputs, outputs], so that sparse rows can multiply it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = glorot(inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Rows, fold: Fold = unmasked) -> Tensor:
        return affine(x, fold(self.weight), self.bias)


class Backbone(nn.Module):
    """A per-node map, then `shape.layers` rounds of message passing.

    A state is a tuple of tensors with a row for each node. `step` turns the state of a block's
    sources into that of its targets, and the last one's first tensor is the embedding.
    """

    default_layers = 2
    deep = False  # may have more layers than the sample has hops

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def start(self, x: Rows, fold: Fold) -> State:
        raise NotImplementedError

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        raise NotImplementedError

    @property
    def _dropout_rate(self) -> float:
        return self.shape.dropout if self.training else 0.0

    def activate(self, h: Tensor) -> Tensor:
        """ReLU and dropout, in place."""
        return activate_(h, self._dropout_rate)

    def two_steps(self, first: Block, second: Block, state: State, fold: Fold) -> State | None:
        """The first two rounds at once, if there is a quicker way than one after the other."""
        return None

    def forward(self, batch: Batch, mask: Tensor | None = None, fold: Fold = unmasked, hops: int = 0) -> Tensor:
        """Embed the nodes within `hops` of a seed. Each layer runs only on the nodes that the next one reads."""
        state = self.start(batch.x, fold)
        blocks = list(enumerate(batch.block(hops + left, mask) for left in reversed(range(self.shape.layers))))
        if len(blocks) > 1 and (fused := self.two_steps(blocks[0][1], blocks[1][1], state, fold)):
            state = fused
            blocks = blocks[2:]
        for layer, block in blocks:
            sources = block.pattern.shape[1]
            state = self.step(layer, block, tuple(h if len(h) == sources else h[:sources] for h in state), fold)
        return state[0]
