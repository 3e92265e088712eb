"""Reading the rows of a window of steps in one ascending pass over a table that exceeds memory.

Samples are deterministically seeded, so a window's rows are known in advance. A random read of a cold row costs
tens of times the CPU that it does in a sweep. The sweep bypasses the page cache, which is then left to the edges.
"""

from __future__ import annotations

import errno
import mmap
import os
from pathlib import Path

import numpy as np

from inl_scale.ops.paging import read_ahead

BLOCK_BYTES = 4 << 20
FEWEST_IN_A_BLOCK = 16  # rows; fewer are read one by one
_ALIGNMENT = 4096  # that direct reads need


def _open_directly(file: Path) -> int:
    try:
        return os.open(file, os.O_RDONLY | os.O_DIRECT)
    except OSError as error:
        if error.errno != errno.EINVAL:  # the file system has no direct reads
            raise
        return os.open(file, os.O_RDONLY)


def swept_rows(table: np.ndarray, file: Path, nodes: np.ndarray) -> np.ndarray:
    """Return the rows of the ascending `nodes`. `table` maps `file`."""
    row_bytes = table.strides[0]
    step = max(1, BLOCK_BYTES // row_bytes)
    rows = np.empty((len(nodes), table.shape[1]), table.dtype)
    buffer = mmap.mmap(-1, (step * row_bytes // _ALIGNMENT + 3) * _ALIGNMENT)
    ends = np.searchsorted(nodes, np.arange(0, len(table) + step, step))
    descriptor = _open_directly(file)
    try:
        for block, (start, end) in enumerate(zip(ends[:-1], ends[1:])):
            wanted = nodes[start:end]
            if len(wanted) < FEWEST_IN_A_BLOCK:
                read_ahead(table, wanted)
                rows[start:end] = table[wanted]
                continue
            offset = block * step * row_bytes
            skipped = offset % _ALIGNMENT
            count = min(step, len(table) - block * step)
            if os.preadv(descriptor, [buffer], offset - skipped) < skipped + count * row_bytes:
                raise OSError(errno.EIO, "the file is shorter than its store says", str(file))
            read = np.frombuffer(buffer, table.dtype, count * table.shape[1], skipped).reshape(count, -1)
            read.take(wanted - block * step, axis=0, out=rows[start:end], mode="clip")
    finally:
        os.close(descriptor)
    return rows
