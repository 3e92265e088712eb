"""Reading scattered rows of a mapped file that exceeds memory. Linux alone would read far around each, in turn."""

from __future__ import annotations

import mmap
import sys

import numba
import numpy as np

from inl_scale.machine import usable_memory
from inl_scale.ops.kernels import compiled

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
