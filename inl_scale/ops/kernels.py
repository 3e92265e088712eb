"""Compiled CPU loops behind the tensor operations. They are cached on disk after the first run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from inl_scale.ops.simd import LANES, STRIP, add_scaled, load, number_at, plus_product, prefetch, store, zeros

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
def accumulate(
    row: np.ndarray, col: np.ndarray, weight: np.ndarray, x: np.ndarray, stride: int, out: np.ndarray
) -> None:
    """out[row] += weight * x[col], where x is flat and its rows start `stride` apart."""
    width = out.shape[1]
    last = len(row) - 1
    flat_out = out.reshape(-1)
    strips = width - width % STRIP
    lanes = width - width % LANES
    total = zeros(flat_out)
    for entry in range(len(row)):
        at = row[entry] * width
        start = col[entry] * stride
        soon = np.uint64(min(entry + _AHEAD, last))
        later_start = col[soon] * stride
        later_at = row[soon] * width
        factor = weight[entry]
        is_new_row = entry == 0 or row[entry] != row[np.uint64(entry - 1)]
        for j in range(0, strips, STRIP):
            for line in (j, j + _LINE):
                prefetch(x, later_start + line)
                prefetch(flat_out, later_at + line)
            if is_new_row or strips > STRIP:  # otherwise a run of one row stays in registers
                total = load(flat_out, at + j)
            total = plus_product(total, factor, load(x, start + j))
            store(flat_out, at + j, total)
        if strips < width:
            prefetch(x, later_start + strips)
            prefetch(flat_out, later_at + strips)
            for j in range(strips, lanes, LANES):
                add_scaled(flat_out, at + j, factor, x, start + j)
            for j in range(lanes, width):
                flat_out[np.uint64(at + j)] += factor * number_at(x, start + j)


@vectorised
def row_products(row: np.ndarray, col: np.ndarray, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Set out = a[row] . b[col]."""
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
def _from_half(bits: np.uint32) -> np.float32:
    """Numba has no float16. Shifted into a float32, its bits lack only the difference in the exponent's bias."""
    magnitude = np.uint32(np.uint32(bits & np.uint32(0x7FFF)) << np.uint32(13))
    value = np.uint32(magnitude).view(np.float32) * np.float32(2.0**112)
    value = np.uint32(magnitude | np.uint32(0x7F800000)).view(np.float32) if magnitude >= 0x0F800000 else value
    return -value if bits & np.uint32(0x8000) else value


@compiled
def take_scaled(table: np.ndarray, nodes: np.ndarray, scaling: np.ndarray, out: np.ndarray) -> None:
    """Read rows, standardise them, fill in missing values and clip, in one pass. A uint16 table holds float16.

    The rows of `scaling` are the centres, the scales, and the lower and upper bounds.
    """
    width = table.shape[1]
    flat = table.reshape(-1)
    center, scale, lower, upper = scaling[0], scaling[1], scaling[2], scaling[3]
    zero = out.dtype.type(0)
    for at in range(len(nodes)):
        soon = nodes[min(at + _AHEAD, len(nodes) - 1)] * width
        for j in range(0, width, 64 // table.itemsize):
            prefetch(flat, soon + j)
        source = table[nodes[at]]
        target = out[at]
        for j in range(width):
            stored = _from_half(np.uint32(source[j])) if isinstance(source[j], np.uint16) else source[j]
            value = (out.dtype.type(stored) - center[j]) / scale[j]
            value = value if value == value else zero
            value = lower[j] if value < lower[j] else value
            target[j] = upper[j] if value > upper[j] else value


@compiled
def _is_dropped(index: int, key: int, cut: int) -> bool:
    """Return whether an element's 32-bit hash is under `cut`."""
    bits = np.uint32(np.uint32(index) * np.uint32(0x9E3779B1) + np.uint32(key))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
    return np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B)) < np.uint32(cut)  # type: ignore[return-value]


@vectorised
def rectify_and_drop(x: np.ndarray, key: int, cut: int, scale: float) -> None:
    """Apply ReLU and dropout in place."""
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
