"""GPR-GNN (Chien et al., 2021): sum_k gamma_k P^k MLP(x), with gamma learned from a PageRank start."""

from __future__ import annotations

import torch
from torch import nn

from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.models.gcn import propagate
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Affine, Fold
from inl_scale.ops.sparse import Rows

TELEPORT = 0.1


class Gpr(Backbone):
    default_layers = 10
    deep = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.entry = Affine(shape.features, shape.hidden)
        self.second = Affine(shape.hidden, shape.hidden)
        gamma = TELEPORT * (1 - TELEPORT) ** torch.arange(shape.layers + 1.0)
        gamma[-1] = (1 - TELEPORT) ** shape.layers
        self.gamma = nn.Parameter(gamma)

    def start(self, x: Rows, fold: Fold) -> State:
        h = self.second(self.activate(self.entry(x, fold)))
        return h, self.gamma[0] * h

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        h = propagate(block, state[0])
        total = block.own(state[1]) + self.gamma[layer + 1] * h
        return (h, total) if layer + 1 < self.shape.layers else (self.activate(total),)
