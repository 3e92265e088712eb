"""GraphSAGE (Hamilton et al., 2017): h_v <- relu(W_own h_v + W_near mean_u h_u + b), with a weighted mean."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.ops import sparse
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Fold, affine, glorot, unmasked
from inl_scale.ops.sparse import Pattern, Rows, dense, spmm
from inl_scale.ops.thin_layer import ThinLayer, read


def _own_and_mean_entries(block: Block) -> tuple[Pattern, Tensor, Tensor]:
    """The edges and then the loops: their pattern, their weights, and which are edges."""
    weight = block.mean_weight_with_loops()
    return block.with_loops(), weight, torch.arange(len(weight), device=weight.device) < len(block.weight)


def own_and_mean(block: Block, h: Tensor | ThinLayer) -> Tensor:
    if isinstance(h, Tensor) and not (h.requires_grad and sparse.uses_kernels(h)):
        return torch.cat([block.own(h), block.mean(h)], dim=1)
    # One product fetches both: on a CPU, slicing h would cost passes over all of it in every derivative.
    looped, weight, is_edge = _own_and_mean_entries(block)
    pattern = looped.rearranged(2 * looped.row + is_edge, looped.col, (2 * block.num_targets, len(h)))
    return read(h, pattern, weight).unflatten(0, (block.num_targets, 2)).flatten(1)


def own_plus_mean(block: Block, h: Tensor) -> Tensor:
    """Add the first half of a target's row to the mean of the second halves of its neighbours' rows."""
    if not sparse.uses_kernels(h):
        own, near = h.chunk(2, dim=1)
        return block.own(own) + block.mean(near)
    looped, weight, is_edge = _own_and_mean_entries(block)
    pattern = looped.rearranged(looped.row, 2 * looped.col + is_edge, (block.num_targets, 2 * len(h)))
    return spmm(pattern, weight, h.view(2 * len(h), h.shape[1] // 2))


class Sage(Backbone):
    has_fixed_shapes = True
    reads_bfloat16_tables = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.own = nn.ParameterList(glorot(width, shape.hidden) for width in shape.widths)
        self.near = nn.ParameterList(glorot(width, shape.hidden) for width in shape.widths)
        self.bias = nn.ParameterList(torch.zeros(shape.hidden) for _ in shape.widths)

    def start(self, x: Rows, fold: Fold) -> State:
        # One pass over wide rows serves both weights.
        return (x @ fold(torch.cat([self.own[0], self.near[0]], dim=1)) if self.transforms_first else dense(x),)

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        if layer == 0 and self.transforms_first:
            return (self.activate(own_plus_mean(block, state[0]) + self.bias[0]),)
        return self.combine(layer, block, state[0], unmasked if layer else fold)

    def combine(self, layer: int, block: Block, h: Tensor | ThinLayer, fold: Fold) -> State:
        weight = fold(torch.stack([self.own[layer], self.near[layer]])).flatten(0, 1)
        return (self.activate(affine(own_and_mean(block, h), weight, self.bias[layer])),)

    @property
    def fused_inputs(self) -> int:
        return 2 * self.shape.features + 1

    def two_fused_rounds(self, first: Block, second: Block, x: Tensor, fold: Fold) -> State:
        constants = torch.cat([first.own(x), x.new_ones(first.num_targets, 1)], dim=1)
        matrix = torch.cat([fold(self.near[0]), fold(self.own[0]), self.bias[0][None]])
        hidden = ThinLayer(first.mean(x), constants, matrix, self.dropout_in_force)
        return self.combine(1, second, hidden, unmasked)
