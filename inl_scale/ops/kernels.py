"""Compiled CPU loops behind the tensor operations. They are cached on disk after the first run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from inl_scale.ops.simd import LANES, STRIP, add_scaled, load, plus_product, prefetch, store

_AHEAD = 12  # entries that are prefetched
_LINE = 16  # elements in a cache line
_PREFETCHED = 64  # elements of a row


def _kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compile_(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(function, cache=True, nogil=True, error_model="numpy", **options)
        except RuntimeError:  # no folder is writable, as in many containers, so each process compiles for itself
            return numba.njit(function, nogil=True, error_model="numpy", **options)

    return compile_


compiled = _kernel()
# Sums may be reordered so that they vectorise, but NaN and infinity must still propagate.
vectorised = _kernel(fastmath={"reassoc", "contract", "nsz"})


@compiled
def mix(value: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser: a bijection of 64-bit words that looks random."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@vectorised
def accumulate(row: np.ndarray, col: np.ndarray, weight: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """out[row] += weight * x[col]"""
    width = x.shape[1]
    last = len(row) - 1
    flat_x = x.reshape(-1)
    flat_out = out.reshape(-1)
    strips = width - width % STRIP
    lanes = width - width % LANES
    for j in range(0, strips, STRIP):
        total = load(flat_out, row[0] * width + j)
        for entry in range(len(row)):
            soon = np.uint64(min(entry + _AHEAD, last))
            at = row[entry] * width + j
            for line in (j, j + _LINE):
                prefetch(flat_x, col[soon] * width + line)
                prefetch(flat_out, row[soon] * width + line)
            if entry and row[entry] != row[np.uint64(entry - 1)]:  # a run of one row stays in registers
                total = load(flat_out, at)
            total = plus_product(total, weight[entry], load(flat_x, col[entry] * width + j))
            store(flat_out, at, total)
    for entry in range(len(row) if strips < width else 0):
        at = row[entry] * width
        start = col[entry] * width
        soon = np.uint64(min(entry + _AHEAD, last))
        prefetch(flat_x, col[soon] * width + strips)
        prefetch(flat_out, row[soon] * width + strips)
        factor = weight[entry]
        for j in range(strips, lanes, LANES):
            add_scaled(flat_out, at + j, factor, flat_x, start + j)
        for j in range(lanes, width):
            flat_out[np.uint64(at + j)] += factor * flat_x[np.uint64(start + j)]


@vectorised
def row_products(row: np.ndarray, col: np.ndarray, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a[row] . b[col]"""
    width = a.shape[1]
    last = len(row) - 1
    zero = out.dtype.type(0)
    flat_a = a.reshape(-1)
    flat_b = b.reshape(-1)
    for entry in range(len(row)):
        left = np.uint64(row[entry] * width)
        right = np.uint64(col[entry] * width)
        soon = min(entry + _AHEAD, last)
        for j in range(0, min(width, _PREFETCHED), _LINE):
            prefetch(flat_a, row[np.uint64(soon)] * width + j)
            prefetch(flat_b, col[np.uint64(soon)] * width + j)
        total = zero
        for j in range(width):
            total += flat_a[left + np.uint64(j)] * flat_b[right + np.uint64(j)]
        out[entry] = total


@compiled
def _is_dropped(index: int, key: int, cut: int) -> bool:
    """Whether an element's 32-bit hash is under `cut`."""
    bits = np.uint32(np.uint32(index) * np.uint32(0x9E3779B1) + np.uint32(key))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
    return np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B)) < np.uint32(cut)  # type: ignore[return-value]


@vectorised
def rectify_and_drop(x: np.ndarray, key: int, cut: int, scale: float) -> None:
    """In place: ReLU, then zero the dropped elements and scale the rest."""
    zero = x.dtype.type(0)
    factor = x.dtype.type(scale)
    for i in range(len(x)):
        value = x[i]
        x[i] = zero if _is_dropped(i, key, cut) | (value < zero) else value * factor


@vectorised
def drop(gate: np.ndarray, key: int, cut: int) -> None:
    """0 for the dropped elements, and -1 for the rest."""
    for i in range(len(gate)):
        gate[i] = np.int8(0) if _is_dropped(i, key, cut) else np.int8(-1)


@vectorised
def pass_where_positive(values: np.ndarray, gate: np.ndarray, scale: float, out: np.ndarray) -> None:
    zero = out.dtype.type(0)
    factor = out.dtype.type(scale)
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
