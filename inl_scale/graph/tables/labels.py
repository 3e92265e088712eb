"""A node table's labels: text or whole numbers, in one column or many, possibly missing."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from inl_scale.errors import InputError
from inl_scale.graph.tables.columns import numbered, one_hot
from inl_scale.graph.tables.lists import holds_lists, read_lists
from inl_scale.graph.tables.numbers import MISSING, read_numbers
from inl_scale.graph.tables.sheet import Sheet, column_key, mask_of

MOST_CLASSES = 1000
_WRITTEN_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"


def label_columns(sheet: Sheet, given: Sequence[str], required: bool) -> list[str]:
    if given:
        return [sheet.require(name, "--label") for name in given if required or sheet.find(name)]
    single, several = (sheet.find("label"), [name for name in sheet.names if column_key(name).startswith("label_")])
    if single and several:
        raise InputError(
            f"{sheet.path} has both '{single}' and '{several[0]}': name the labels with --label, "
            "and --ignore any column that gives them away"
        )
    return [single] if single else several


def read_labels(sheet: Sheet, names: Sequence[str], multilabel: bool = False) -> tuple[np.ndarray, list[str]]:
    """Class numbers or a 0/1 matrix, with -1 for missing, and the names of the classes."""
    if not names:
        return np.full(len(sheet), -1), []
    if holds_lists(sheet.cells(names[0])) and len(names) == 1:
        rows, items, lengths = read_lists(sheet, names[0])
        matrix, features = one_hot(rows, items.cast(pa.string()), len(sheet), "")
        return np.where(lengths[:, None] < 0, -1, sp.csr_matrix(matrix).toarray()).astype(np.int8), [
            each.name[1:] for each in features
        ]
    if len(names) > 1 or multilabel:
        return np.stack([_yes_or_no(sheet, name) for name in names], axis=1), list(names)
    return _classes(sheet, names[0])


def _yes_or_no(sheet: Sheet, name: str) -> np.ndarray:
    values = read_numbers(sheet, name, None, "use 0, 1 or nothing")
    sheet.refuse(
        ~np.isin(values, (0, 1)) & ~np.isnan(values),
        name,
        f"{{}} in the label column '{name}' is not 0 or 1: correct it, or choose one column with --label",
    )
    return np.nan_to_num(values, nan=-1).astype(np.int8)


def _classes(sheet: Sheet, name: str) -> tuple[np.ndarray, list[str]]:
    cells = sheet.text(name)
    cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING)), None, cells)
    numeric = bool(pc.all(pc.match_substring_regex(cells, _WRITTEN_NUMBER)).as_py())
    continuous = "inl-scale does classification, so cut it into classes, or choose another --label"
    if numeric:
        cells = pc.replace_substring_regex(cells, r"[.,]0*$", "")  # 1.0, as pandas saves a column with gaps
        sheet.refuse(
            mask_of(pc.match_substring_regex(cells, "[.,eE]")),
            name,
            f"the label '{name}' is continuous, with values like {{}}: {continuous}",
        )
    y, classes = numbered(cells)
    if len(classes) > MOST_CLASSES or len(classes) > max(20, (y >= 0).sum() / 2):
        kind = "looks continuous" if numeric else "looks like free text"
        raise InputError(
            f"{sheet.path}: the label '{name}' {kind}, with {len(classes):,} different values: {continuous}"
        )
    folded = [unicodedata.normalize("NFKC", each).casefold().rstrip(".") for each in classes]
    for index, each in enumerate(folded):
        if folded.index(each) != index:
            first = classes[folded.index(each)]
            sheet.refuse(
                y == index,
                name,
                f"the label {{}} differs from '{first}' only in letter case or a mark: spell it one way",
            )
    return y, classes
