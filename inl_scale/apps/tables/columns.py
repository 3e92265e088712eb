"""Turning a node table's columns into unscaled features. Scaling and vocabularies are the schema's job."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from inl_scale.apps.tables.dates import TimeKind, as_written, read_times, without_zero_dates
from inl_scale.apps.tables.kinds import ColumnKind
from inl_scale.apps.tables.lists import read_lists
from inl_scale.apps.tables.numbers import looks_numeric, read_numbers
from inl_scale.apps.tables.sheet import Sheet, mask_of, without_missing_words
from inl_scale.apps.tables.spelling import truth_values
from inl_scale.graph.build import SPARSE_WIDTH, LazyMatrix
from inl_scale.graph.feature_names import FeatureGroup, Features
from inl_scale.graph.stored_features import offsets_for
from inl_scale.ops.paging import scratch_array
from inl_scale.ops.sparse import Matrix
from inl_scale.utils.errors import InputError

_CELLS_AT_ONCE = 1 << 22
_MOST_SPILLED = 200  # columns; each holds a file open


class Encoded(NamedTuple):
    matrix: Matrix
    features: Features


def numbered(cells: pa.Array) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the sorted distinct values (-1 if it is missing), and those values."""
    encoded = cells.dictionary_encode()
    written = [unicodedata.normalize("NFC", value) for value in encoded.dictionary.to_pylist()]
    names = sorted(set(written), key=lambda name: (0, len(name), name) if name.isdecimal() else (1, 0, name))
    place = {name: index for index, name in enumerate(names)}
    return np.array([*(place[name] for name in written), -1])[encoded.indices.fill_null(-1).to_numpy()], names


def indicator_matrix(rows: np.ndarray, cells: pa.Array, count: int) -> tuple[sp.csr_matrix, list[str]]:
    """A column for each distinct cell, with a 1 in the row of each that has it."""
    codes, names = numbered(cells)
    known = codes >= 0
    matrix = sp.csr_matrix((np.ones(known.sum(), bool), (rows[known], codes[known])), (count, len(names)))
    return matrix.astype(np.float32), names


def one_hot(rows: np.ndarray, cells: pa.Array, count: int, column: str) -> Encoded:
    matrix, names = indicator_matrix(rows, cells, count)
    return Encoded(matrix, Features.named((f"{column}={name}" for name in names), "flag", column))


@dataclass
class ColumnEncoder:
    sheet: Sheet
    seen: np.ndarray  # the rows that training sees
    decimal_mark: str | None
    no_and_yes: dict[str, tuple[str, str]]  # as training spelt them, by column
    warnings: list[str] = field(default_factory=list)
    offsets: dict[str, list[float]] = field(default_factory=dict)  # by column; the first rows encoded settle them

    def encode(self, name: str, column: str, kind: ColumnKind) -> list[Encoded]:
        """The features of the sheet's column `name`, which they call `column`."""
        if kind == "category":
            return [self._categories(np.arange(len(self.sheet)), self.sheet.text(name), column)]
        if kind == "set":
            rows, items, _ = read_lists(self.sheet, name)
            return [self._categories(rows, items.cast(pa.string()), column)]
        if kind == "text":
            return [self._words(name, column)]
        if kind == "vector":
            return self._vectors(name, column)
        if kind == "number":
            fix = f"correct it, or pass --categorical '{name}' or --ignore '{name}'"
            values = read_numbers(self.sheet, name, self.decimal_mark, fix)
        else:
            values = self._times(name, kind)
        return self._numbers([values[:, None]], values[self.seen, None], [column], column)

    def _categories(self, rows: np.ndarray, cells: pa.Array, column: str) -> Encoded:
        if self.sheet.rules.knows_missing_words:
            # pandas writes the code 10 as 10.0 once its column has a gap.
            cells = pc.replace_substring_regex(without_missing_words(cells), r"^(-?\d+)\.0$", r"\1")
        if self.sheet.rules.unifies_spellings:
            cells = pc.replace_substring_regex(cells, r"\p{Zs}+", " ")
        if words := self.no_and_yes.get(column):
            cells = pc.coalesce(pa.array(words).take(truth_values(cells)), cells)
        return one_hot(rows, cells, len(self.sheet), column)

    def _words(self, name: str, column: str) -> Encoded:
        from sklearn.feature_extraction.text import CountVectorizer  # slow to import

        texts = pc.utf8_normalize(without_missing_words(self.sheet.text(name)), "NFKC").fill_null("")
        if not pc.any(pc.match_substring_regex(texts, r"[\pL\pN_]{2}")).as_py():
            return Encoded(sp.csr_matrix((len(texts), 0), dtype=np.float32), Features())
        vectoriser = CountVectorizer(binary=True, dtype=np.float32)
        matrix = sp.csr_matrix(vectoriser.fit_transform(texts.to_pylist()))
        names = (f"{column}:{word}" for word in vectoriser.get_feature_names_out())
        return Encoded(matrix, Features.named(names, "word", column))

    def _times(self, name: str, kind: TimeKind) -> np.ndarray:
        written = without_zero_dates(self.sheet.values(name))
        values = read_times(written, as_written(self.sheet, name, kind))
        unread = np.isnan(values) & mask_of(written.is_valid())
        if unread.any():
            problem = f"{{}} in column '{name}' is no {kind}, and counts as missing"
            self.warnings.append(self.sheet.complaint(unread, name, problem) + ".")
        return values

    @property
    def _columns_held(self) -> int:
        return len(self.sheet.names) if len(self.offsets) <= _MOST_SPILLED else 1

    def _numbers(self, pieces: Iterable[np.ndarray], seen: np.ndarray, names: list[str], column: str) -> list[Encoded]:
        """`pieces` are consecutive rows, and `seen` some of those that training sees."""
        group = FeatureGroup(kind="number", column=column, names=names)
        if column not in self.offsets:
            self.offsets[column] = offsets_for(seen).tolist()
        if self.sheet.rules.offsets_numbers and any(self.offsets[column]):
            group.offsets = self.offsets[column]
        matrix = scratch_array((len(self.sheet), len(names)), np.float32, self._columns_held)
        missing = np.zeros((len(self.sheet), 1), bool)
        done = 0
        for values in pieces:
            own = slice(done, done + len(values))
            done = own.stop
            matrix[own] = values - group.offsets if group.offsets else values
            missing[own, 0] = np.isnan(values).all(axis=1)
        encoded = [Encoded(matrix, Features(groups=[group]))]
        if missing.any():
            encoded.append(Encoded(missing, Features.named([f"{column} is missing"], "flag", column)))
        return encoded

    def _vectors(self, name: str, column: str) -> list[Encoded]:
        sheet = self.sheet.with_only(name, self.sheet.table[name])
        filled = self.seen & mask_of(sheet.table[name].is_valid())
        sample = sheet.sample(filled if filled.any() else np.ones(len(sheet), bool))
        lengths = read_lists(sample, name)[2]
        width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
        pieces = (_as_vectors(piece, name, width) for piece in sheet.pieces(_CELLS_AT_ONCE // max(1, width)))
        names = [f"{column}[{index}]" for index in range(width)]
        return self._numbers(pieces, _as_vectors(sample, name, width), names, column)


def _as_vectors(sheet: Sheet, name: str, width: int) -> np.ndarray:
    _, items, lengths = read_lists(sheet, name)
    problem = f"{{}} in column '{name}' does not have {width} numbers like the others: correct it"
    sheet.refuse((lengths > 0) & (lengths != width), name, problem)
    if not looks_numeric(items):
        raise InputError(f"{sheet.path}: the lists in column '{name}' must hold numbers: correct them")
    numbers = items.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    values = np.full((len(sheet), width), np.nan)
    values[lengths > 0] = numbers.reshape(-1, max(width, 1))
    too_large = (np.abs(values) > np.finfo(np.float32).max).any(axis=1)
    sheet.refuse(too_large, name, f"{{}} in column '{name}' holds an infinite value: correct it")
    return values


class _SideBySide:
    """Matrices that are joined only for the rows being read."""

    def __init__(self, matrices: list[Matrix]) -> None:
        self.matrices = matrices
        self.shape = (matrices[0].shape[0], sum(matrix.shape[1] for matrix in matrices))
        self.dtype: np.dtype = np.dtype(np.float32)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        parts = [matrix[rows] for matrix in self.matrices]
        return np.hstack([part if isinstance(part, np.ndarray) else part.toarray() for part in parts], dtype=self.dtype)


def side_by_side(blocks: list[Encoded]) -> tuple[Matrix | LazyMatrix | None, Features | None]:
    blocks = [block for block in blocks if len(block.features)]
    if len(blocks) < 2:
        return blocks[0] if blocks else (None, None)
    features = Features.joined(block.features for block in blocks)
    if len(set(features.names)) < len(features):
        raise InputError("a table column has the name of another feature, such as x0 of the matrix: rename it")
    matrices = [block.matrix for block in blocks]
    if sum(matrix.shape[1] for matrix in matrices if sp.issparse(matrix)) > SPARSE_WIDTH:
        return sp.hstack([sp.csr_matrix(matrix.astype(np.float32)) for matrix in matrices], format="csr"), features
    return _SideBySide(matrices), features
