"""Quicker ways to run the built-in backbones on a batch. They give the same numbers as `Backbone.forward`.

With few features, the first layer's output is the largest tensor of a step. Fused with the second round, it is
never stored.
"""

from __future__ import annotations

import torch
from torch import Tensor

from inl_scale.models.backbone import Backbone, State
from inl_scale.models.gcn import Gcn, propagate
from inl_scale.models.sage import Sage
from inl_scale.ops.affine import Fold, unmasked
from inl_scale.ops.block import Block
from inl_scale.ops.blocks import Blocks
from inl_scale.ops.thin_layer import ThinLayer, worth_fusing


def _two_gcn_rounds(gcn: Gcn, first: Block, second: Block, x: Tensor, fold: Fold) -> State:
    gathered = propagate(first, x)
    matrix = torch.cat([fold(gcn.get_parameter("linear.0.weight")), gcn.get_parameter("linear.0.bias")[None]])
    hidden = ThinLayer(gathered, gathered.new_ones(len(gathered), 1), matrix, gcn.dropout_in_force)
    return (gcn.activate(gcn.linear[1](propagate(second, hidden))),)


def _two_sage_rounds(sage: Sage, first: Block, second: Block, x: Tensor, fold: Fold) -> State:
    constants = torch.cat([first.own(x), x.new_ones(first.num_targets, 1)], dim=1)
    matrix = torch.cat([fold(sage.near[0]), fold(sage.own[0]), sage.bias[0][None]])
    hidden = ThinLayer(first.mean(x), constants, matrix, sage.dropout_in_force)
    return sage.combine(1, second, hidden, unmasked)


def embed(
    backbone: Backbone, batch: Blocks, mask: Tensor | None = None, fold: Fold = unmasked, hops: int = 0
) -> Tensor:
    shape = backbone.shape
    if type(backbone) not in (Gcn, Sage) or shape.layers < 2:
        return backbone(batch, mask, fold, hops) if hops else backbone(batch, mask, fold)
    blocks = backbone.blocks(batch, mask, hops)
    state = backbone.start(batch.x, fold)
    inputs = shape.features if isinstance(backbone, Gcn) else 2 * shape.features
    if not worth_fusing(inputs + 1, shape.hidden, blocks[1].pattern):
        return backbone.rounds(blocks, state, fold)
    x = state[0][: blocks[0].pattern.shape[1]]
    if isinstance(backbone, Gcn):
        state = _two_gcn_rounds(backbone, blocks[0], blocks[1], x, fold)
    elif isinstance(backbone, Sage):
        state = _two_sage_rounds(backbone, blocks[0], blocks[1], x, fold)
    return backbone.rounds(blocks, state, fold, done=2)
