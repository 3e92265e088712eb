"""A table's features, gathered on disk a chunk at a time, and then written in the order of time."""

from __future__ import annotations

import shutil
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from inl_scale.apps.relational.importing.recipe import TableRecipe
from inl_scale.apps.tables.columns import Encoded
from inl_scale.graph.build import SPARSE_WIDTH, ArrayFiles
from inl_scale.graph.feature_names import FeatureGroup, FeatureKind, Features
from inl_scale.graph.ids import id_hashes
from inl_scale.graph.stored_features import StoredFeatures

_CELLS_AT_ONCE = 1 << 22


class FeatureSpool:
    """Each chunk names its own categories and words. Only those that an early row has are kept."""

    def __init__(self, folder: Path, columns: list[str]) -> None:
        folder.mkdir()
        self.files = ArrayFiles(folder)
        self.columns = columns
        self.number_of: dict[tuple[str, FeatureKind, str], int] = {}  # by column, kind and name
        self.early: set[int] = set()
        self.entries = 0
        self.files.append("x_indptr", np.zeros(1), "<i8")

    def add(self, blocks: list[Encoded], is_early: np.ndarray) -> np.ndarray:
        """Returns a hash of each row's values."""
        named = [
            (group.column, group.kind, name)
            for block in blocks
            for group in block.features.groups
            for name in group.names
        ]
        numbers = np.array([self.number_of.setdefault(each, len(self.number_of)) for each in named], np.int32)
        nothing = sp.csr_matrix((len(is_early), 0), dtype=np.float32)
        matrix = sp.hstack(
            [nothing, *(sp.csr_matrix(block.matrix, dtype=np.float32) for block in blocks)], format="csr"
        )
        self.early.update(numbers[np.bincount(matrix[is_early].indices, minlength=len(numbers)) > 0].tolist())
        self.files.append("x_indptr", self.entries + matrix.indptr[1:].astype(np.int64), "<i8")
        self.files.append("x_indices", numbers[matrix.indices], "<i4")
        self.files.append("x_values", matrix.data, "<f4")
        self.entries += matrix.nnz
        factors = id_hashes(pa.array([name for _, _, name in named], pa.string())) | np.uint64(1)
        terms = factors[matrix.indices] * np.nan_to_num(matrix.data).view(np.uint32)
        return np.diff(np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])[matrix.indptr])

    def _kept(self, recipe: TableRecipe) -> tuple[Features, list[int]]:
        """In an order that does not depend on the chunks."""
        place = {column: index for index, column in enumerate(self.columns)}
        kept = [each for each, number in self.number_of.items() if each[1] == "number" or number in self.early]
        kept.sort(key=lambda each: (place[each[0]], each[1] != "number", "" if each[1] == "number" else each[2]))
        groups = []
        for (column, kind), own in groupby(kept, key=lambda each: each[:2]):
            offsets = recipe.offsets.get(column, []) if kind == "number" else []
            names = [name for _, _, name in own]
            groups.append(FeatureGroup(kind=kind, column=column, names=names, offsets=offsets if any(offsets) else []))
        return Features(groups=groups), [self.number_of[each] for each in kept]

    def write(self, arrays: ArrayFiles, prefix: str, order: np.ndarray, recipe: TableRecipe) -> Features:
        features, numbers = self._kept(recipe)
        is_dense = len(features) <= SPARSE_WIDTH
        if not is_dense:
            arrays.append(f"{prefix}x_indptr", np.zeros(1), "<i8")
        entries = 0
        if len(features):
            spooled = StoredFeatures(Features.numbered(len(self.number_of)), self.files.mapped())
            step = _CELLS_AT_ONCE // (len(features) if is_dense else spooled.cells_a_row)
            for start in range(0, len(order), step):
                rows = sp.csr_matrix(spooled.rows(order[start : start + step], 0))[:, numbers]
                if is_dense:
                    arrays.append(f"{prefix}x", rows.toarray(), "<f4")
                    continue
                rows.sort_indices()
                arrays.append(f"{prefix}x_indptr", entries + rows.indptr[1:].astype(np.int64), "<i8")
                arrays.append(f"{prefix}x_indices", rows.indices, "<i4")
                arrays.append(f"{prefix}x_values", rows.data, "<f4")
                entries += rows.nnz
        shutil.rmtree(self.files.folder)
        return features
