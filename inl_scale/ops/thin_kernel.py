"""The compiled loops behind `thin_layer`. The letters are that module's, with U = [V, C], and arrays are flat.

They take a tile of sources at a time, so that its rows of H stay in the first-level cache.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from inl_scale.ops.kernels import compiled, vectorised
from inl_scale.ops.simd import prefetch
from inl_scale.ops.strips import STRIP, load, plus_product, shut_unless_positive, store, summed, through, zeros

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
    """out = a @ b, or += if `add`. Two rows go at once, to share the loads of b; an odd last row is its own pair."""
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
