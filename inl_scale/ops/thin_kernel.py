"""The compiled loop behind `thin_layer`. Its letters are that module's, and its arrays are flat."""

from __future__ import annotations

import numpy as np

from inl_scale.ops.kernels import vectorised
from inl_scale.ops.strips import STRIP, load, plus_product, shut_unless_positive, store, summed, through, zeros

_TILE = 16  # entries whose gated rows of G stay in the first-level cache


@vectorised
def by_rows_and_weights(
    row: np.ndarray,
    col: np.ndarray,
    gate: np.ndarray,
    rectify: bool,
    w: np.ndarray,
    g: np.ndarray,
    u: np.ndarray,
    matrix: np.ndarray,
    by_g: np.ndarray,
    by_w: np.ndarray,
) -> None:
    """The derivatives that need each entry's row of H. An empty output is skipped. `rectify` sets ReLU's gates."""
    inputs, width, flat = u.shape[1], matrix.shape[1], matrix.reshape(-1)
    for entry in range(len(row)):
        target, source, own, dot = row[entry] * width, col[entry] * width, u[np.uint64(col[entry])], zeros(w)
        for j in range(0, width, STRIP):
            h = zeros(w)
            for k in range(inputs):
                h = plus_product(h, own[k], load(flat, k * width + j))
            if rectify:
                shut_unless_positive(gate, source + j, h)
            h = through(gate, source + j, h)
            if len(by_g):
                store(by_g, target + j, plus_product(load(by_g, target + j), w[entry], h))
            if len(by_w):
                dot = plus_product(dot, load(g, target + j), h)
        if len(by_w):
            by_w[entry] = summed(dot)


@vectorised
def by_inputs_and_matrix(
    row: np.ndarray,
    col: np.ndarray,
    gate: np.ndarray,
    w: np.ndarray,
    g: np.ndarray,
    u: np.ndarray,
    matrix: np.ndarray,
    by_v: np.ndarray,
    by_matrix: np.ndarray,
) -> None:
    """The derivatives that need each entry's gated row of G. An empty output is skipped."""
    inputs, width, flat = u.shape[1], matrix.shape[1], matrix.reshape(-1)
    gated, factors = np.empty(_TILE * width, w.dtype), np.empty(inputs * _TILE, w.dtype)
    for first in range(0, len(row), _TILE):
        count = min(_TILE, len(row) - first)
        for i in range(count):
            entry = np.uint64(first + i)
            node, target = np.uint64(col[entry]), row[entry] * width
            for j in range(0, width, STRIP):
                store(gated, i * width + j, through(gate, col[entry] * width + j, load(g, target + j)))
            for k in range(inputs):
                factors[np.uint64(k * _TILE + i)] = w[entry] * u[node, k]
            for k in range(by_v.shape[1]):
                dot = zeros(w)
                for j in range(0, width, STRIP):
                    dot = plus_product(dot, load(gated, i * width + j), load(flat, k * width + j))
                by_v[node, k] += w[entry] * summed(dot)
        for j in range(0, width if len(by_matrix) else 0, STRIP):
            for k in range(inputs):
                total = load(by_matrix, k * width + j)
                for i in range(count):
                    total = plus_product(total, factors[np.uint64(k * _TILE + i)], load(gated, i * width + j))
                store(by_matrix, k * width + j, total)
