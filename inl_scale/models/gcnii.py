"""GCNII (Chen et al., 2020): h <- relu(((1 - a) P h + a h0) ((1 - b_l) I + b_l W_l)), b_l = log(1 + t / l)."""

from __future__ import annotations

import math

from torch import nn

from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.models.gcn import propagate
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Affine, Fold, glorot
from inl_scale.ops.sparse import Rows

ALPHA = 0.1
THETA = 1.0


class Gcnii(Backbone):
    default_layers = 10
    deep = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.entry = Affine(shape.features, shape.hidden)
        self.weight = nn.ParameterList(glorot(shape.hidden, shape.hidden) for _ in range(shape.layers))

    def start(self, x: Rows, fold: Fold) -> State:
        first = self.activate(self.entry(x, fold))
        return first, first

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        first = block.own(state[1])
        beta = math.log(1 + THETA / (layer + 1))
        mixed = propagate(block, state[0]).lerp(first.to(block.weight.dtype), ALPHA)
        return self.activate(mixed.addmm(mixed, self.weight[layer], beta=1 - beta, alpha=beta)), first
