"""Compiled CPU loops behind the tensor operations. They are cached on disk after the first run."""

from __future__ import annotations

import numba
import numpy as np

compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
# Sums may be reordered so that they vectorise, but NaN and infinity must still propagate.
vectorised = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})


@compiled
def mix(value: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser: a bijection of 64-bit words that looks random."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@vectorised
def accumulate(row: np.ndarray, col: np.ndarray, weight: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """out[row] += weight * x[col]. Four entries of one row go together, so their cache misses overlap."""
    width, count, entry = x.shape[1], len(row), 0
    while entry < count:
        total = out[np.uint64(row[entry])]
        if entry + 3 < count and row[entry] == row[entry + 1] == row[entry + 2] == row[entry + 3]:
            a, b = x[np.uint64(col[entry])], x[np.uint64(col[entry + 1])]
            c, d = x[np.uint64(col[entry + 2])], x[np.uint64(col[entry + 3])]
            wa, wb, wc, wd = weight[entry], weight[entry + 1], weight[entry + 2], weight[entry + 3]
            for j in range(width):
                total[j] += wa * a[j] + wb * b[j] + wc * c[j] + wd * d[j]
            entry += 4
        else:
            a, wa = x[np.uint64(col[entry])], weight[entry]
            for j in range(width):
                total[j] += wa * a[j]
            entry += 1


@vectorised
def row_products(row: np.ndarray, col: np.ndarray, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a[row] . b[col]"""
    zero = out.dtype.type(0)
    for entry in range(len(row)):
        left, right, total = a[np.uint64(row[entry])], b[np.uint64(col[entry])], zero
        for j in range(a.shape[1]):
            total += left[j] * right[j]
        out[entry] = total


@vectorised
def rectify_and_drop(x: np.ndarray, key: int, cut: int, scale: float) -> None:
    """In place: ReLU, then zero the elements whose 32-bit hash is under `cut` and scale the rest."""
    zero, factor, limit = x.dtype.type(0), x.dtype.type(scale), np.uint32(cut)
    for i in range(len(x)):
        bits = np.uint32(np.uint32(i) * np.uint32(0x9E3779B1) + np.uint32(key))
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B))
        value = x[i]
        x[i] = zero if (bits < limit) | (value < zero) else value * factor


@vectorised
def pass_where_positive(values: np.ndarray, gate: np.ndarray, scale: float, out: np.ndarray) -> None:
    zero, factor = out.dtype.type(0), out.dtype.type(scale)
    for i in range(len(out)):
        value = values[i] * factor
        out[i] = value if gate[i] > zero else zero


@compiled
def fill_ranges(starts: np.ndarray, counts: np.ndarray, owner: np.ndarray, position: np.ndarray) -> None:
    done = 0
    for i in range(len(starts)):
        for j in range(counts[i]):
            owner[done + j] = i
            position[done + j] = starts[i] + j
        done += counts[i]
