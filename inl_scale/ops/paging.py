"""Arrays that the system pages: large working ones in nameless files, and mapped files that exceed memory."""

from __future__ import annotations

import math
import mmap
import os
import sys
import tempfile

import numba
import numpy as np
from numpy.typing import DTypeLike

from inl_scale.ops.kernels import compiled
from inl_scale.utils.machine import usable_memory

SPILL_BYTES = 64 << 20
_madvise = numba.types.ExternalFunction("madvise", numba.int32(numba.int64, numba.int64, numba.int32))
_RANDOM = 1
_WILL_NEED = 3


def exceeds_memory(size: int) -> bool:
    return sys.platform == "linux" and size > usable_memory()


@compiled
def _advise(addresses: np.ndarray, length: int, page: int, advice: int) -> None:
    for address in addresses:
        _madvise(address - address % page, address % page + length, advice)


def read_sparingly(array: np.ndarray) -> None:
    """A missing page is then read alone."""
    _advise(np.array([array.ctypes.data]), array.nbytes, mmap.PAGESIZE, _RANDOM)


def read_ahead(array: np.ndarray, rows: np.ndarray, length: int = 1) -> None:
    """Have the system start to read `length` rows from each of `rows`, all at once."""
    if len(rows):
        addresses = array.ctypes.data + np.sort(rows).astype(np.int64) * array.strides[0]
        _advise(addresses, length * array.strides[0], mmap.PAGESIZE, _WILL_NEED)


def scratch_array(shape: tuple[int, ...], dtype: DTypeLike, one_of: int = 1) -> np.ndarray:
    """Uninitialised. A small one is in memory, unless it is `one_of` so many that together they are large."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size * one_of <= SPILL_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error here, not a bus error later
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
