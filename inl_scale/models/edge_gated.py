"""A residual network whose messages are gated by the features of their edges (after Bresson and Laurent, 2017).

    h_v <- h_v + MLP([g_v, mean_u gate(e_uv) * g_u, mean_u embed(e_uv)]),  with g = LayerNorm(h)

An edge has one gate for each of a few groups of channels, so no message of full width is ever stored.
"""

from __future__ import annotations

import torch
from torch import nn

from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Affine, Fold, LayerNorm
from inl_scale.ops.sparse import Rows, spmm, widened
from inl_scale.utils.errors import InputError

GATES = 4


class EdgeGated(Backbone):
    """The state is (g, h). The edges' embedding is their gates."""

    default_layers = 0
    reads_edge_attr = True
    has_fixed_shapes = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        if not shape.edge_features:
            raise InputError("--backbone edge-gated needs numeric edge columns, or edge_attr: add them, or drop it")
        hidden = shape.hidden
        self.entry = Affine(shape.features, hidden)
        self.norm = nn.ModuleList(LayerNorm(hidden) for _ in range(shape.layers + 1))
        self.gates = nn.ModuleList(Affine(shape.edge_features, GATES) for _ in range(shape.layers))
        self.inner = nn.ModuleList(Affine(2 * hidden + GATES, hidden) for _ in range(shape.layers))
        self.outer = nn.ModuleList(Affine(hidden, hidden) for _ in range(shape.layers))

    def start(self, x: Rows, fold: Fold) -> State:
        h = widened(self.activate(self.entry(x, fold)))
        return self.norm[0](h), h

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        normalised, h = state
        weights = 2 * widened(self.gates[layer](block.edge_attr)).sigmoid() * block.weight[:, None]
        groups = zip(weights.unbind(dim=1), normalised.tensor_split(GATES, dim=1))
        sums = [spmm(block.pattern, weight, channels) for weight, channels in groups]
        means = torch.cat([*sums, block.pattern.row_sums(weights)], dim=1) / block.degree.clamp(min=1)[:, None]
        mixed = self.activate(self.inner[layer](torch.cat([block.own(normalised), means], dim=1)))
        h = block.own(h) + self.outer[layer](mixed)
        return self.norm[layer + 1](h), h
