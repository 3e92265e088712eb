"""Layer-neighbour sampling (LABOR; Balin and Catalyurek, 2023): each target keeps its k neighbours of lowest rank.

A node's rank is a hash of its number and a salt. Each neighbour of a target has chance k / d, as in uniform sampling,
but the targets of a hop share the ranks, and so choose many of the same nodes.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from torch import Tensor

from inl_scale.ops.kernels import compiled
from inl_scale.ops.simd import broadcast, prefetch, vector_at

_LANES = 32
_FIRST_FACTOR = 0x7FEB352D
_SECOND_FACTOR = 0x846CA68B
_HIGHEST = 2**32 - 1
_MOST_COUNTED = 128  # candidates, whose order is found by comparing all pairs


def ranks_of(nodes: Tensor, salt: int) -> Tensor:
    """A bijection of 32-bit words, so no two nodes tie."""
    bits = (nodes + salt) & _HIGHEST
    bits = ((bits ^ (bits >> 16)) * _FIRST_FACTOR) & _HIGHEST
    return ((bits ^ (bits >> 15)) * _SECOND_FACTOR) & _HIGHEST


@compiled
def _rank(node: int, salt: int) -> np.uint32:
    bits = np.uint32(node + salt)
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(_FIRST_FACTOR))
    return np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(_SECOND_FACTOR))


@intrinsic
def _ranked_up_to(_: Any, nodes: Any, at: Any, salt: Any, limit: Any) -> Any:
    """A bit for each of nodes[at : at + _LANES], set where its rank is at most `limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)

        def each(number: int) -> Any:
            return broadcast(builder, word(number), _LANES)

        bits = builder.load(vector_at(context, builder, nodes, arguments[0], arguments[1], _LANES), align=1)
        bits = builder.add(bits, broadcast(builder, arguments[2], _LANES))
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, each(16))), each(_FIRST_FACTOR))
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, each(15))), each(_SECOND_FACTOR))
        is_low = builder.icmp_unsigned("<=", bits, broadcast(builder, arguments[3], _LANES))
        return builder.zext(builder.bitcast(is_low, word), ir.IntType(64))

    return types.int64(nodes, types.int64, types.uint32, types.uint32), generate


@compiled
def _scan(indices: np.ndarray, start: int, end: int, salt: int, limit: int, found: np.ndarray) -> int:
    """List the entries of a row whose rank is at most `limit`. Returns their number."""
    count = 0
    whole_strips_end = min(end, len(indices) - _LANES + 1)
    at = start
    while at < whole_strips_end:
        prefetch(indices, at + 8 * _LANES)
        prefetch(indices, at + 8 * _LANES + 16)
        bits = _ranked_up_to(indices, at, np.uint32(salt), np.uint32(limit)) & ((1 << min(_LANES, end - at)) - 1)
        found[count] = at + trailing_zeros(bits)  # most strips have one or none, and a branch would be mispredicted
        count += bits != 0
        bits &= bits - 1
        while bits:
            found[count] = at + trailing_zeros(bits)
            count += 1
            bits &= bits - 1
        at += _LANES
    for entry in range(at, end):
        found[count] = entry
        count += _rank(indices[entry], salt) <= limit
    return count


@compiled
def lowest_ranked(
    indices: np.ndarray, starts: np.ndarray, sizes: np.ndarray, fanout: int, salt: int, entries: np.ndarray
) -> None:
    """Fill `entries` row after row: by rank, or as stored where a row is taken whole."""
    longest = sizes.max() if len(sizes) else 0
    found = np.empty(longest + 1, np.int64)
    ranks = np.empty(longest + _MOST_COUNTED, np.uint32)
    by_rank = np.empty(_MOST_COUNTED, np.int64)
    done = 0
    for row in range(len(starts)):
        start = starts[row]
        size = sizes[row]
        for line in range(0, 8 * _LANES, 16):
            prefetch(indices, starts[min(row + 1, len(starts) - 1)] + line)
        if size <= fanout:
            for turn in range(size):
                entries[done + turn] = start + turn
            done += size
            continue
        count = 0
        expected = fanout + 2 * fanout**0.5 + 1  # enough in all but a few rows
        while count < fanout:
            count = _scan(indices, start, start + size, salt, int(min(1.0, expected / size) * _HIGHEST), found)
            expected *= 2
        for turn in range(count):
            ranks[turn] = _rank(indices[found[turn]], salt)
        if count > _MOST_COUNTED:
            entries[done : done + fanout] = found[np.argsort(ranks[:count])[:fanout]]
        else:
            padded = (count + _LANES - 1) // _LANES * _LANES
            ranks[count:padded] = _HIGHEST
            for turn in range(count):
                lower = np.int32(0)
                for other in range(padded):
                    lower += np.int32(ranks[np.uint64(other)] < ranks[turn])
                by_rank[lower] = found[turn]
            for turn in range(fanout):
                entries[done + turn] = by_rank[turn]
        done += fanout
