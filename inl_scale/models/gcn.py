"""GCN (Kipf and Welling, 2017): h <- relu(P h W + b), with P the normalised adjacency with self-loops."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.ops import sparse
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Affine, Fold, unmasked
from inl_scale.ops.sparse import Rows, dense
from inl_scale.ops.thin_layer import ThinLayer, read


def propagate(block: Block, h: Tensor | ThinLayer) -> Tensor:
    """(P h)_v = h_v / (1 + d_v) + sum_u w_uv h_u / sqrt((1 + d_v)(1 + D_u)).

    d is the masked degree. D is the stored one, since a batch does not hold its sources' edges.
    """
    own = (1 + block.degree).rsqrt()
    source = (1 + block.source_degree.index_select(0, block.pattern.col)).rsqrt()
    if isinstance(h, Tensor) and not sparse.uses_kernels(h):  # a GPU would have to sort a pattern with loops
        return (read(h, block.pattern, block.weight * source) + block.own(h) * own[:, None]) * own[:, None]
    return read(h, block.with_loops(), torch.cat([block.weight * source, own])) * own[:, None]


class Gcn(Backbone):
    has_fixed_shapes = True
    reads_bfloat16_tables = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.linear = nn.ModuleList(Affine(width, shape.hidden) for width in shape.widths)

    def start(self, x: Rows, fold: Fold) -> State:
        return (x @ fold(self.get_parameter("linear.0.weight")) if self.transforms_first else dense(x),)

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        h = propagate(block, state[0])
        if layer == 0 and self.transforms_first:
            return (self.activate(h + self.get_parameter("linear.0.bias")),)
        return (self.activate(self.linear[layer](h, unmasked if layer else fold)),)

    @property
    def fused_inputs(self) -> int:
        return self.shape.features + 1

    def two_fused_rounds(self, first: Block, second: Block, x: Tensor, fold: Fold) -> State:
        gathered = propagate(first, x)
        matrix = torch.cat([fold(self.get_parameter("linear.0.weight")), self.get_parameter("linear.0.bias")[None]])
        hidden = ThinLayer(gathered, gathered.new_ones(len(gathered), 1), matrix, self.dropout_in_force)
        return (self.activate(self.linear[1](propagate(second, hidden))),)
