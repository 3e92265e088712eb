"""Keeping a worker's anonymous memory small and its allocations quick."""

from __future__ import annotations

import ctypes
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from inl_scale.ops.paging import SPILL_BYTES, scratch_array
from inl_scale.utils.machine import usable_cores, usable_memory

SHARE_FOR_A_TABLE = 1 / 16  # of the memory
_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3


def shared_tensor(array: np.ndarray) -> Tensor:
    """A tensor over a read-only mapped array, with no copy. Never write to it."""
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(np.asarray(array))


def worker_count() -> int:
    """Return how many workers may share this host's memory. Where the engine does not say, all may."""
    everywhere = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    return int(os.environ.get("LOCAL_WORLD_SIZE", everywhere))


def scratch(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return an uninitialised table. One that is large beside the memory lives in a file, which can be paged out."""
    size = int(np.prod(shape)) * dtype.itemsize
    if device.type != "cpu" or size <= SPILL_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    fits = size * worker_count() <= SHARE_FOR_A_TABLE * usable_memory()
    # NumPy asks for huge pages, which make random reads far cheaper.
    array = np.empty(size + 64, np.uint8) if fits else scratch_array((size + 64,), np.uint8)
    array = array[-array.ctypes.data % 64 :][:size]  # so that rows begin on cache lines
    return torch.from_numpy(array).view(dtype).view(shape)


@contextmanager
def limited_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or min(before, usable_cores()))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def reuse_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the system, to be faulted in again."""
    if _HAS_GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 20)  # which glibc before 2.35 refuses
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        # Ray trains in a thread, whose 64 MiB heaps are unmapped whenever they empty, unless the pad is as large.
        libc.mallopt(_M_TOP_PAD, 64 << 20)


def release_freed_memory() -> None:
    """Give back the holes in the heap that small, lasting allocations keep from being used again."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
