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
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from inl_scale.ops import kernels, sparse
from inl_scale.ops import thin_layer as thin_kernel
from inl_scale.ops.kernels import compiled, vectorised
from inl_scale.ops.layers import dropout_key
from inl_scale.ops.simd import STRIP, load, plus_product, prefetch, shut_unless_positive, store, summed, through, zeros
from inl_scale.ops.sparse import Pattern, as_array

TILE_CELLS = 4096
RECTIFY, COMPUTE, READ = range(3)  # how H is had: with ReLU setting the gates, with the gates as they are, or kept
_AHEAD = 8


class Tiles(NamedTuple):
    """A pattern's entries, grouped by the tile that their source is in."""

    size: int  # sources in a tile
    width: int
    starts: np.ndarray
    entry: np.ndarray
    row_at: np.ndarray  # where the entry's row of G starts
    col_at: np.ndarray  # and its row of H, in the tile


@compiled
def tiled(row: np.ndarray, col: np.ndarray, sources: int, width: int) -> Tiles:
    shift = max(1, int(np.log2(TILE_CELLS / width)))
    starts = np.zeros((sources >> shift) + 3, np.int64)
    for source in col:
        starts[(source >> shift) + 2] += 1
    starts = starts.cumsum()
    entry, row_at, col_at = np.zeros((3, len(row) + _AHEAD), np.int64)
    for i in range(len(row)):
        tile = np.uint64(col[i] >> shift) + np.uint64(1)
        place = np.uint64(starts[tile])
        entry[place] = i
        row_at[place] = row[i] * width
        col_at[place] = (col[i] & ((1 << shift) - 1)) * width
        starts[tile] += 1
    return Tiles(1 << shift, width, starts, entry, row_at, col_at)


@vectorised
def _multiply(
    out: np.ndarray, add: bool, a: np.ndarray, strides: tuple[int, int], b: np.ndarray, shape: tuple[int, int, int]
) -> None:
    """Set out = a @ b, or add it if `add`. Two rows go at once, to share the loads of b."""
    rows, inner, width = shape
    for j in range(0, width, STRIP):
        for one in range(0, rows, 2):
            other = min(one + 1, rows - 1)
            first = zeros(out)
            second = zeros(out)
            if add:
                first = load(out, one * width + j)
                second = load(out, other * width + j)
            for k in range(inner):
                strip = load(b, k * width + j)
                first = plus_product(first, a[np.uint64(one * strides[0] + k * strides[1])], strip)
                second = plus_product(second, a[np.uint64(other * strides[0] + k * strides[1])], strip)
            store(out, one * width + j, first)
            store(out, other * width + j, second)


@vectorised
def by_rows_and_weights(
    tiles: Tiles,
    gate: np.ndarray,
    mode: int,
    w: np.ndarray,
    g: np.ndarray,
    u: np.ndarray,
    matrix: np.ndarray,
    by_g: np.ndarray,
    by_w: np.ndarray,
    rows: np.ndarray,
) -> None:
    """The derivatives that need H. An empty output is skipped. `rows` has room for all of H, or for one tile."""
    size, width, starts, entries, row_at, col_at = tiles
    for tile, first in enumerate(range(0, len(u), size)):
        count = min(size, len(u) - first)
        inputs = u.shape[1]
        h = rows[first * width :] if len(rows) > size * width else rows
        if mode != READ:
            _multiply(h, False, u.reshape(-1)[first * inputs :], (inputs, 1), matrix, (count, inputs, width))
            for at in range(0, count * width, STRIP):
                if mode == RECTIFY:
                    shut_unless_positive(gate, first * width + at, load(h, at))
                store(h, at, through(gate, first * width + at, load(h, at)))
        own = range(np.uint64(starts[tile]), np.uint64(starts[tile + 1]))
        for i in own if len(by_g) else range(np.uint64(0)):
            weight = w[np.uint64(entries[i])]
            target = row_at[i]
            source = col_at[i]
            prefetch(by_g, row_at[i + np.uint64(_AHEAD)])
            for j in range(0, width, STRIP):
                store(by_g, target + j, plus_product(load(by_g, target + j), weight, load(h, source + j)))
        for i in own if len(by_w) else range(np.uint64(0)):
            dot = zeros(w)
            target = row_at[i]
            source = col_at[i]
            prefetch(g, row_at[i + np.uint64(_AHEAD)])
            for j in range(0, width, STRIP):
                dot = plus_product(dot, load(g, target + j), load(h, source + j))
            by_w[np.uint64(entries[i])] = summed(dot)


@vectorised
def by_inputs_and_matrix(
    tiles: Tiles,
    gate: np.ndarray,
    w: np.ndarray,
    g: np.ndarray,
    u: np.ndarray,
    matrix: np.ndarray,
    by_v: np.ndarray,
    by_matrix: np.ndarray,
    d: np.ndarray,
) -> None:
    """The derivatives that need D, the gated dT/dH. An empty output is skipped, and `d` is scratch."""
    size, width, starts, entries, row_at, col_at = tiles
    for tile, first in enumerate(range(0, len(u), size)):
        count = min(size, len(u) - first)
        inputs = u.shape[1]
        varying = by_v.shape[1]
        d[:] = 0
        for i in range(np.uint64(starts[tile]), np.uint64(starts[tile + 1])):
            weight = w[np.uint64(entries[i])]
            target = row_at[i]
            source = col_at[i]
            prefetch(g, row_at[i + np.uint64(_AHEAD)])
            for j in range(0, width, STRIP):
                store(d, source + j, plus_product(load(d, source + j), weight, load(g, target + j)))
        for at in range(0, count * width, STRIP):
            store(d, at, through(gate, first * width + at, load(d, at)))
        if len(by_matrix):
            _multiply(by_matrix, True, u.reshape(-1)[first * inputs :], (1, inputs), d, (inputs, count, width))
        for k in range(0, varying, 2):
            other = min(k + 1, varying - 1)
            for node in range(count):
                one = zeros(w)
                two = zeros(w)
                for j in range(0, width, STRIP):
                    strip = load(d, node * width + j)
                    one = plus_product(one, strip, load(matrix, k * width + j))
                    two = plus_product(two, strip, load(matrix, other * width + j))
                by_v[first + node, k] = summed(one)
                by_v[first + node, other] = summed(two)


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
    """Return whether fusion pays for a layer of this shape, whose rows `pattern` will read."""
    fits = inputs <= MOST_INPUTS and outputs % STRIP == 0
    return fits and sparse.uses_kernels(pattern.row) and len(pattern.row) > 0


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
        """Return the derivative by one argument, which it does not read."""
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
