"""Rows of features for NumPy's and SciPy's linear algebra."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from inl_scale.ops.rows import Rows, SparseRows

Matrix: TypeAlias = np.ndarray | sp.csr_matrix


def as_matrix(x: Rows) -> Matrix:
    if isinstance(x, SparseRows):
        row, col, values = (each.cpu().numpy() for each in (x.pattern.row, x.pattern.col, x.values.double()))
        return sp.csr_matrix((values, (row, col)), x.pattern.shape)
    return x.double().cpu().numpy()
