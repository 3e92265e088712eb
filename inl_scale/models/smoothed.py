"""An MLP that trains without the graph, and predicts with its hidden layer smoothed over it (after Liu et al., 2024).

It trains as relu(x W + b) and predicts as relu(P^k (x W + b)), so it cannot memorise the training graph.
P is the mean over a node and its neighbours, which keeps the scale that the head was trained on.
"""

from __future__ import annotations

from torch import Tensor

from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.ops.blocks import Block, Blocks
from inl_scale.ops.layers import Affine, Fold, unmasked
from inl_scale.ops.sparse import Rows


class Smoothed(Backbone):
    default_layers = 10
    deep = True
    trains_on_edges = False
    needs_hidden_head = False

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.entry = Affine(shape.features, shape.hidden)

    def start(self, x: Rows, fold: Fold) -> State:
        return (self.entry(x, fold),)

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        h = (block.own(state[0]) + block.gather(state[0])) / (1 + block.degree)[:, None]
        return (h if layer + 1 < self.shape.layers else self.activate(h),)

    def forward(self, batch: Blocks, mask: Tensor | None = None, fold: Fold = unmasked, hops: int = 0) -> Tensor:
        if not self.training:
            return super().forward(batch, mask, fold, hops)
        return self.activate(self.entry(batch.x, fold)[: batch.batch_size].clone())
