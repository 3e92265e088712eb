"""A layer from few inputs to many outputs, fused with the sparse product that reads it.

Its output H = M * ([V, C] W), with M the 0/1 gates of ReLU and dropout, is far larger than its input, and
passes over H would be most of a step. So H is never stored. With the gates held fixed,

    T(w, G, V, W) = sum over entries e of  w_e  G[row_e] . H[col_e]

is linear in w, G and W, and affine in V. The sparse product is dT/dG, and each derivative of any order is
again a derivative of T, with one argument replaced.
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

_WEIGHTS, _ROWS, _INPUTS, _MATRIX = range(4)
_MOST_ENTRIES_A_NODE = 1.5  # each entry computes its source's row again


@dataclass(frozen=True)
class _Fixed:
    pattern: Pattern
    gate: np.ndarray
    constants: Tensor  # C
    rectify: bool = False


def _derivatives(fixed: _Fixed, wanted: list[int], w: Tensor, g: Tensor, v: Tensor, matrix: Tensor) -> list[Tensor]:
    found = [each.new_zeros(each.shape if index in wanted else 0) for index, each in enumerate((w, g, v, matrix))]
    by_w, by_g, by_v, by_matrix = (each.numpy().reshape(-1) for each in found)
    entries = as_array(fixed.pattern.row), as_array(fixed.pattern.col), fixed.gate
    values = as_array(w), as_array(g).reshape(-1), as_array(torch.cat([v, fixed.constants], dim=1)), as_array(matrix)
    if len(by_g) or len(by_w):
        thin_kernel.by_rows_and_weights(*entries, fixed.rectify, *values, by_g, by_w)
    if len(by_v) or len(by_matrix):
        thin_kernel.by_inputs_and_matrix(*entries, *values, by_v.reshape(len(v), -1), by_matrix)
    return [found[index] for index in wanted]


class _Derivatives(torch.autograd.Function):
    """The derivatives of T by those of its four arguments that are `wanted`."""

    @staticmethod
    def forward(ctx: Any, fixed: _Fixed, wanted: list[int], *arguments: Tensor) -> tuple[Tensor, ...]:
        ctx.fixed, ctx.wanted = replace(fixed, rectify=False), wanted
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
            fixed = replace(ctx.fixed, constants=ctx.fixed.constants[:, :0]) if index == _INPUTS else ctx.fixed
            for other, term in zip(others, _Derivatives.apply(fixed, others, *arguments)):
                totals[other] = totals[other] + term if other in totals else term
        return None, None, *map(totals.get, range(4))


def worth_fusing(inputs: int, outputs: int, pattern: Pattern) -> bool:
    """For a layer of this shape, whose rows `pattern` will read."""
    thin = 4 * inputs <= outputs and outputs % STRIP == 0
    seldom_shared = 0 < len(pattern.row) <= _MOST_ENTRIES_A_NODE * pattern.shape[1]
    return thin and seldom_shared and sparse.uses_kernels(pattern.row) and not torch.is_autocast_enabled("cpu")


@dataclass
class ThinLayer:
    """dropout(relu([inputs, constants] @ matrix)), for one sparse product to read."""

    inputs: Tensor
    constants: Tensor
    matrix: Tensor
    dropout: float

    def __len__(self) -> int:
        return len(self.inputs)

    def spmm(self, pattern: Pattern, weight: Tensor) -> Tensor:
        width = self.matrix.shape[1]
        if len(self) != pattern.shape[1] or weight.shape != pattern.row.shape:
            raise ValueError(f"{tuple(weight.shape)} weights and {len(self)} rows do not fit a {pattern.shape} pattern")
        gate = np.full(len(self) * width, -1, np.int8)
        if self.dropout:
            kernels.drop(gate, *dropout_key(self.dropout))
        unread = weight.new_empty(pattern.shape[0], width)  # dT/dG does not depend on G
        arguments = weight, unread, self.inputs, self.matrix / (1 - self.dropout)
        return _Derivatives.apply(_Fixed(pattern, gate, self.constants, rectify=True), [_ROWS], *arguments)[0]


def read(h: Tensor | ThinLayer, pattern: Pattern, weight: Tensor) -> Tensor:
    """`spmm`, whether or not h is stored."""
    return h.spmm(pattern, weight) if isinstance(h, ThinLayer) else sparse.spmm(pattern, weight, h)
