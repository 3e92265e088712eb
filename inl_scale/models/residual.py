"""A residual network that keeps a node's own state apart from its neighbours' (after Platonov et al., 2023).

h <- h + MLP([g, mean_u g_u]), with g = LayerNorm(h).
"""

from __future__ import annotations

from torch import nn

from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.models.sage import own_and_mean
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Affine, Fold, LayerNorm
from inl_scale.ops.sparse import Rows, widened


class Residual(Backbone):
    """The state is (g, h)."""

    has_fixed_shapes = True
    reads_bfloat16_tables = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        hidden = shape.hidden
        self.entry = Affine(shape.features, hidden)
        self.norm = nn.ModuleList(LayerNorm(hidden) for _ in range(shape.layers + 1))
        self.inner = nn.ModuleList(Affine(2 * hidden, hidden) for _ in range(shape.layers))
        self.outer = nn.ModuleList(Affine(hidden, hidden) for _ in range(shape.layers))

    def start(self, x: Rows, fold: Fold) -> State:
        h = widened(self.activate(self.entry(x, fold)))
        return self.norm[0](h), h

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        normalised, h = state
        mixed = self.activate(self.inner[layer](own_and_mean(block, normalised)))
        h = block.own(h) + self.outer[layer](mixed)
        return self.norm[layer + 1](h), h
