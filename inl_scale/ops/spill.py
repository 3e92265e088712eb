"""Large working arrays, in nameless files that the system can page out."""

from __future__ import annotations

import math
import os
import tempfile

import numpy as np
from numpy.typing import DTypeLike

SPILL_BYTES = 64 << 20


def scratch_array(shape: tuple[int, ...], dtype: DTypeLike, one_of: int = 1) -> np.ndarray:
    """Uninitialised. A small one is in memory, unless it is `one_of` so many that together they are large."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size * one_of <= SPILL_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error here, not a bus error later
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
