"""Random streams named by what they are for, so that no draw depends on which worker makes it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

import numpy as np


def key_of(*parts: int | str) -> int:
    """A 63-bit key for a path such as (seed, "step", 12, 3)."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def stream(*parts: int | str) -> np.random.Generator:
    return np.random.default_rng(key_of(*parts))


def peers_in(groups: np.ndarray) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
    """A function from positions in `groups` to random positions of the same group."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)
    starts = sizes.cumsum() - sizes
    return lambda own, random: order[starts[groups[own]] + random.integers(sizes[groups[own]])]


def at_most(nodes: np.ndarray, most: int) -> np.ndarray:
    """Return at most `most` of `nodes`, in their order. The choice is random, since rows may repeat a pattern."""
    return nodes if len(nodes) <= most else nodes[some_of(len(nodes), most)]


def some_of(count: int, most: int) -> np.ndarray:
    """Return at most `most` of the numbers under `count`, ascending."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))
