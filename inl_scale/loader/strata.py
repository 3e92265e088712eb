"""Drawing k of d places: one from each of k strata, all turned by a random start. Compiled, and in torch operations."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from inl_scale.ops.kernels import compiled, mix

_MULTIPLIER = 0x5851F42D4C957F2D  # Knuth's, for a congruential generator on 64 bits


@compiled
def draw_strata(key: int, first: int, size: int, taken: int, out: np.ndarray, at: int) -> None:
    """Fill out[at : at + taken] with places from `first` to `first + size`. A slice would cost more than the draws."""
    if taken == size:
        for turn in range(taken):
            out[np.uint64(at + turn)] = first + turn
        return
    bits = mix(np.uint64(key))
    start = (np.int64(bits >> np.uint64(33)) * size) >> 31
    stride: Any = np.int64(np.uint32(size) // np.uint32(taken))  # far quicker than on 64 bits
    longer = size - stride * taken  # the first so many strata have one place more
    for turn in range(taken):
        state = (bits + np.uint64(turn)) * np.uint64(_MULTIPLIER)
        chance = np.int64(((state ^ (state >> np.uint64(32))) * np.uint64(_MULTIPLIER)) >> np.uint64(33))
        place = start + turn * stride + min(turn, longer) + ((chance * (stride + (turn < longer))) >> 31)
        out[np.uint64(at + turn)] = first + place - size * (place >= size)


def _shifted(bits: Tensor, by: int) -> Tensor:
    """As an unsigned word would be."""
    return (bits >> by) & ((1 << (64 - by)) - 1)


def _mixed(value: Tensor) -> Tensor:
    """`mix`, in signed arithmetic."""
    value = (value ^ _shifted(value, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    value = (value ^ _shifted(value, 27)) * (0x94D049BB133111EB - 2**64)
    return value ^ _shifted(value, 31)


def strata_places(key: Tensor, size: Tensor, taken: Tensor, turn: Tensor) -> Tensor:
    """The place that `draw_strata` gives each turn."""
    bits = _mixed(key)
    start = (_shifted(bits, 33) * size) >> 31
    stride = size // taken
    longer = size % taken
    state = (bits + turn) * _MULTIPLIER
    chance = _shifted((state ^ _shifted(state, 32)) * _MULTIPLIER, 33)
    place = start + turn * stride + turn.minimum(longer) + ((chance * (stride + (turn < longer))) >> 31)
    return turn.where(taken == size, place % size)
