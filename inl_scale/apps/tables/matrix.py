"""Features that come as a matrix, with a row for each node."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from inl_scale.apps.tables.columns import Encoded
from inl_scale.graph.feature_names import Features
from inl_scale.graph.stored_features import offsets_for
from inl_scale.ops.keys import at_most
from inl_scale.ops.paging import scratch_array
from inl_scale.ops.sparse import Matrix
from inl_scale.utils.errors import InputError

MOST_MATRIX_COLUMNS = 10_000_000
_ROWS_AT_ONCE = 1 << 14


def read_matrix(path: Path, rows: int) -> Encoded:
    """A dense matrix is standardised like any numeric column; a sparse one is used as it is."""
    try:
        if path.suffix.lower() == ".npz":
            loaded = sp.load_npz(path)
            if hasattr(loaded, "check_format"):  # SciPy's own kernels trust the indices too
                loaded.check_format(full_check=True)
            matrix = sp.csr_matrix(loaded)
        else:
            matrix = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        raise InputError(
            f"{path} is missing, damaged or not a matrix: write it with numpy.save or scipy.sparse.save_npz"
        ) from None
    if matrix.ndim != 2 or matrix.shape[0] != rows or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}: "
            f"give numbers, with a row for each of the {rows:,} rows of the node table"
        )
    return checked_matrix(matrix, str(path), standardise=isinstance(matrix, np.ndarray))


def checked_matrix(matrix: Matrix, origin: str, standardise: bool) -> Encoded:
    """Only a matrix that is standardised may have missing values."""
    if matrix.shape[1] > MOST_MATRIX_COLUMNS:
        raise InputError(
            f"{origin} has {matrix.shape[1]:,} columns, and the limit is {MOST_MATRIX_COLUMNS:,}: drop the empty ones"
        )
    largest = np.finfo(np.float32).max
    for start in range(0, matrix.shape[0], _ROWS_AT_ONCE):
        block = matrix[start : start + _ROWS_AT_ONCE]
        values = (block if isinstance(block, np.ndarray) else block.data).astype(np.float64)
        bad = np.argwhere(np.abs(values) > largest if standardise else ~(np.abs(values) <= largest))
        if len(bad):
            row = bad[0][0] if isinstance(block, np.ndarray) else np.searchsorted(block.indptr, bad[0][0], "right") - 1
            raise InputError(
                f"{origin}, row {start + row + 1}: the value {values[tuple(bad[0])]} is not finite: correct it"
            )
    return Encoded(matrix, Features.numbered(matrix.shape[1], "number" if standardise else "raw"))


def with_offsets(encoded: Encoded, seen: np.ndarray) -> Encoded:
    """So that a dense matrix's large numbers keep their precision."""
    matrix, features = encoded
    if not isinstance(matrix, np.ndarray):
        return encoded
    offsets = offsets_for(matrix[at_most(np.flatnonzero(seen), 4096)])
    if not offsets.any():
        return encoded
    group = features.groups[0].model_copy(update={"offsets": offsets.tolist()})
    moved = scratch_array(matrix.shape, np.float32)
    return Encoded(np.subtract(matrix, offsets, out=moved, casting="same_kind"), Features(groups=[group]))


def with_empty_rows(encoded: Encoded, count: int) -> Encoded:
    matrix, features = encoded
    shape = (count, matrix.shape[1])
    if isinstance(matrix, np.ndarray):
        return Encoded(np.vstack([matrix, np.full(shape, np.nan, np.float32)]), features)
    return Encoded(sp.vstack([matrix, sp.csr_matrix(shape)], format="csr"), features)
