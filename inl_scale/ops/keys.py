"""Random streams named by what they are for, so that no draw depends on which worker makes it."""

from __future__ import annotations

import hashlib

import numpy as np
import torch


def key_of(*parts: int | str) -> int:
    """A 63-bit key for a path such as (seed, "step", 12, 3)."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def stream(*parts: int | str) -> np.random.Generator:
    return np.random.default_rng(key_of(*parts))


def seed_torch(key: int, device: torch.device) -> None:
    """Key torch's own generators, which dropout and users' backbones draw from."""
    torch.default_generator.manual_seed(key)
    if device.type == "cuda":
        torch.cuda.manual_seed(key)
