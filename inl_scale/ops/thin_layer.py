"""A layer with few inputs, fused with the sparse operation that reads it.

Its output H = M * ([V, C] W), with M the 0/1 gates of ReLU and dropout, has a row for every sampled
node, and passes over it and its derivatives would be most of a step. So those are never stored, and H
only when derivatives will read it again. With the gates held fixed,

    T(w, G, V, W) = sum over entries e of  w_e  G[row_e] . H[col_e]

is linear in w, G and W, and affine in V. `spmm` is dT/dG and `sddmm` is dT/dw. Each of their
derivatives, of any order, is again a derivative of T with one argument replaced.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inl_scale.ops import kernels, sparse, thin_kernel
from inl_scale.ops.activation import dropout_key
from inl_scale.ops.sparse import Pattern, as_array
from inl_scale.ops.strips import STRIP
from inl_scale.ops.thin_kernel import COMPUTE, READ, RECTIFY

_WEIGHTS, _ROWS, _INPUTS, _MATRIX = range(4)
MOST_INPUTS = 32  # beyond this, the products outweigh the passes, and torch does them as fast


@dataclass(frozen=True)
class _Fixed:
    tiles: thin_kernel.Tiles
    gate: np.ndarray
    u: np.ndarray  # [V, C]
    h: np.ndarray | None  # if it is kept
    scratch: np.ndarray  # for one tile
    first: bool


def _derivatives(fixed: _Fixed, wanted: list[int], w: Tensor, g: Tensor, v: Tensor, matrix: Tensor) -> list[Tensor]:
    def flat(tensor: Tensor) -> np.ndarray:
        return as_array(tensor).reshape(-1)

    found = {index: each.new_zeros(each.shape) for index, each in enumerate((w, g, v, matrix)) if index in wanted}
    by_w, by_g, by_v, by_matrix = (flat(found[index]) if index in found else fixed.scratch[:0] for index in range(4))
    tiles = fixed.tiles
    values = (flat(w), flat(g), fixed.u, flat(matrix))
    scratch = fixed.scratch
    if len(by_g) or len(by_w):
        mode = RECTIFY if fixed.first else COMPUTE if fixed.h is None else READ
        h = scratch if fixed.h is None else fixed.h
        thin_kernel.by_rows_and_weights(tiles, fixed.gate, mode, *values, by_g, by_w, h)
    if len(by_v) or len(by_matrix):
        thin_kernel.by_inputs_and_matrix(tiles, fixed.gate, *values, by_v.reshape(len(v), -1), by_matrix, scratch)
    return [found[index] for index in wanted]


class _Derivatives(torch.autograd.Function):
    """The derivatives of T by those of its four arguments that are `wanted`."""

    @staticmethod
    def forward(ctx: Any, fixed: _Fixed, wanted: list[int], *arguments: Tensor) -> tuple[Tensor, ...]:
        ctx.fixed = replace(fixed, first=False)
        ctx.wanted = wanted
        ctx.save_for_backward(*arguments)
        ctx.set_materialize_grads(False)
        return tuple(_derivatives(fixed, wanted, *arguments))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        totals: dict[int, Tensor] = {}
        for index, grad in zip(ctx.wanted, grads):
            others = [other for other, needed in enumerate(ctx.needs_input_grad[2:]) if needed and other != index]
            if grad is None or not others:
                continue
            arguments = [grad if other == index else each for other, each in enumerate(ctx.saved_tensors)]
            fixed = replace(ctx.fixed, h=None) if index in (_INPUTS, _MATRIX) else ctx.fixed
            fixed = replace(fixed, u=as_array(grad)) if index == _INPUTS else fixed
            for other, term in zip(others, _Derivatives.apply(fixed, others, *arguments)):
                totals[other] = totals[other] + term if other in totals else term
        return None, None, *map(totals.get, range(4))


def worth_fusing(inputs: int, outputs: int, pattern: Pattern) -> bool:
    """For a layer of this shape, whose rows `pattern` will read."""
    fits = inputs <= MOST_INPUTS and outputs % STRIP == 0
    return fits and sparse.uses_kernels(pattern.row) and len(pattern.row) > 0 and not torch.is_autocast_enabled("cpu")


@dataclass
class ThinLayer:
    """dropout(relu([inputs, constants] @ matrix)), for one sparse operation to read."""

    inputs: Tensor
    constants: Tensor
    matrix: Tensor
    dropout: float = 0.0

    def __len__(self) -> int:
        return len(self.inputs)

    def spmm(self, pattern: Pattern, weight: Tensor) -> Tensor:
        return self._derivative(_ROWS, pattern, weight, weight.new_empty(pattern.shape[0], self.matrix.shape[1]))

    def sddmm(self, pattern: Pattern, rows: Tensor) -> Tensor:
        return self._derivative(_WEIGHTS, pattern, rows.new_empty(len(pattern.row)), rows)

    def _derivative(self, by: int, pattern: Pattern, w: Tensor, g: Tensor) -> Tensor:
        """It does not read the argument that it is taken by."""
        width = self.matrix.shape[1]
        if (len(g), len(self)) != pattern.shape or w.shape != pattern.row.shape or g.shape[1] != width:
            raise ValueError(f"{tuple(w.shape)}, {tuple(g.shape)} and {len(self)} rows do not fit {pattern.shape}")
        gate = np.empty(len(self) * width, np.int8)
        matrix = self.matrix
        if self.dropout:
            kernels.drop(gate, *dropout_key(self.dropout))
            matrix = matrix / (1 - self.dropout)
        else:
            gate.fill(-1)
        tiles = thin_kernel.tiled(as_array(pattern.row), as_array(pattern.col), len(self), width)
        u = torch.cat([self.inputs.detach(), self.constants], dim=1) if self.inputs.shape[1] else self.constants
        h = as_array(matrix.new_empty(len(gate))) if w.requires_grad or g.requires_grad else None
        scratch = as_array(matrix.new_empty(tiles.size * width))  # torch aligns it to cache lines
        return _Derivatives.apply(_Fixed(tiles, gate, as_array(u), h, scratch, True), [by], w, g, self.inputs, matrix)[
            0
        ]


def read(h: Tensor | ThinLayer, pattern: Pattern, weight: Tensor) -> Tensor:
    """`spmm`, whether or not h is stored."""
    return h.spmm(pattern, weight) if isinstance(h, ThinLayer) else sparse.spmm(pattern, weight, h)
