"""Turning a node table's columns into unscaled features. Scaling and vocabularies are the schema's job."""

from __future__ import annotations

import unicodedata
import zipfile
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from inl_scale.errors import InputError
from inl_scale.graph.build import SPARSE_WIDTH, Matrix
from inl_scale.graph.store import Feature
from inl_scale.graph.tables.lists import holds_lists, read_lists
from inl_scale.graph.tables.numbers import looks_numeric, read_numbers
from inl_scale.graph.tables.sheet import Sheet

ColumnKind = Literal["number", "category", "vector", "set"]
Encoded = tuple[Matrix, list[Feature]]


def column_kind(sheet: Sheet, name: str, training: np.ndarray) -> ColumnKind:
    """Judged on the training rows, so that test nodes cannot change how a column is read."""
    cells = sheet.cells(name)
    rows = training if cells.filter(training).null_count < training.sum() else np.ones(len(sheet), bool)
    if not holds_lists(cells.filter(rows)):
        return "number" if looks_numeric(cells.filter(rows)) else "category"
    _, items, lengths = read_lists(sheet.keeping(rows), name)
    same_length = len(np.unique(lengths[lengths >= 0])) == 1
    return "vector" if pa.types.is_floating(items.type) or (pa.types.is_integer(items.type) and same_length) else "set"


def numbered(cells: pa.Array) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the sorted distinct values (-1 if it is missing), and those values."""
    encoded = cells.dictionary_encode()
    written = [unicodedata.normalize("NFC", value) for value in encoded.dictionary.to_pylist()]
    names = sorted(set(written), key=lambda name: (0, len(name), name) if name.isdecimal() else (1, 0, name))
    place = {name: index for index, name in enumerate(names)}
    return np.array([*(place[name] for name in written), -1])[encoded.indices.fill_null(-1).to_numpy()], names


def one_hot(rows: np.ndarray, cells: pa.Array, count: int, column: str) -> Encoded:
    codes, names = numbered(cells)
    known = codes >= 0
    matrix = sp.csr_matrix((np.ones(known.sum(), bool), (rows[known], codes[known])), (count, len(names)))
    return matrix.astype(np.float32), [Feature(name=f"{column}={name}", kind="flag", column=column) for name in names]


def encode(sheet: Sheet, name: str, column: str, kind: ColumnKind, mark: str | None, most: float) -> list[Encoded]:
    """The features of one column, named after `column`."""
    if kind in ("category", "set"):
        rows, cells = (np.arange(len(sheet)), sheet.text(name)) if kind == "category" else read_lists(sheet, name)[:2]
        limit, distinct = (
            most if kind == "category" else 100 * most,
            pc.count_distinct(cells.cast(pa.string())).as_py(),
        )
        if distinct > limit:
            raise InputError(
                f"{sheet.path}: column '{name}' has {distinct:,} different values, and the limit is {limit:,}: "
                f"pass --ignore '{name}' if it is a name, a date or an id, or raise --max-categories"
            )
        return [one_hot(rows, cells.cast(pa.string()), len(sheet), column)]
    if kind == "number":
        fix = f"correct it, or pass --categorical '{name}' or --ignore '{name}'"
        values, names = read_numbers(sheet, name, mark, fix)[:, None], [column]
    else:
        values = _vectors(sheet, name)
        names = [f"{column}[{index}]" for index in range(values.shape[1])]
    encoded: list[Encoded] = [
        (values.astype(np.float32), [Feature(name=each, kind="number", column=column) for each in names])
    ]
    missing = np.isnan(values).all(axis=1, keepdims=True)
    if missing.any():
        encoded.append((missing.astype(np.float32), [Feature(name=f"{column} is missing", kind="flag", column=column)]))
    return encoded


def _vectors(sheet: Sheet, name: str) -> np.ndarray:
    _, items, lengths = read_lists(sheet, name)
    width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    sheet.refuse(
        (lengths > 0) & (lengths != width),
        name,
        f"{{}} in column '{name}' does not have {width} numbers like the others: correct it",
    )
    if not looks_numeric(items):
        raise InputError(f"{sheet.path}: the lists in column '{name}' must hold numbers: correct them")
    values = np.full((len(sheet), width), np.nan)
    values[lengths > 0] = items.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).reshape(-1, max(width, 1))
    too_large = (np.abs(values) > np.finfo(np.float32).max).any(axis=1)
    sheet.refuse(too_large, name, f"{{}} in column '{name}' holds an infinite value: correct it")
    return values


def read_matrix(path: Path, rows: int) -> Encoded:
    """A dense matrix is standardised like any numeric column; a sparse one is used as it is."""
    try:
        matrix = sp.csr_matrix(sp.load_npz(path)) if path.suffix.lower() == ".npz" else np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(
            f"{path} is missing or is not a matrix: write it with numpy.save or scipy.sparse.save_npz"
        ) from None
    if matrix.ndim != 2 or matrix.shape[0] != rows or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}: "
            f"give numbers, with a row for each of the {rows:,} rows of the node table"
        )
    return checked_matrix(matrix, str(path), standardise=isinstance(matrix, np.ndarray))


def checked_matrix(matrix: Matrix, origin: str, standardise: bool) -> Encoded:
    largest = np.finfo(np.float32).max
    for start in range(0, matrix.shape[0], 1 << 14):
        block = matrix[start : start + (1 << 14)]
        values = (block if isinstance(block, np.ndarray) else block.data).astype(np.float64)
        bad = np.argwhere(np.abs(values) > largest if standardise else ~(np.abs(values) <= largest))
        if len(bad):
            row = bad[0][0] if isinstance(block, np.ndarray) else np.searchsorted(block.indptr, bad[0][0], "right") - 1
            raise InputError(
                f"{origin}, row {start + row + 1}: the value {values[tuple(bad[0])]} is not finite: correct it"
            )
    return matrix, [Feature(name=f"x{i}", kind="number" if standardise else "raw") for i in range(matrix.shape[1])]


def side_by_side(blocks: list[Encoded]) -> tuple[Matrix | None, list[Feature] | None]:
    blocks = [block for block in blocks if block[1]]
    features = [feature for _, own in blocks for feature in own]
    if len({feature.name for feature in features}) < len(features):
        raise InputError("a table column has the name of another feature, such as x0 of the matrix: rename it")
    if len(blocks) < 2:
        return blocks[0] if blocks else (None, None)
    if sum(matrix.shape[1] for matrix, _ in blocks if sp.issparse(matrix)) > SPARSE_WIDTH:
        return sp.hstack([sp.csr_matrix(matrix) for matrix, _ in blocks], format="csr"), features
    return np.hstack([matrix if isinstance(matrix, np.ndarray) else matrix.toarray() for matrix, _ in blocks]), features
