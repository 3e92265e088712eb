"""What a node column holds, judged on the rows that training sees so that test nodes cannot change it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.tables.dates import TimeKind, are_compact_dates, time_kind
from inl_scale.apps.tables.formats import HOW_TO_CONVERT
from inl_scale.apps.tables.lists import holds_lists, read_lists
from inl_scale.apps.tables.numbers import as_plain_numbers, looks_numeric
from inl_scale.apps.tables.sheet import Sheet, column_key, is_text, matches
from inl_scale.graph.ids import are_serial_numbers
from inl_scale.utils.errors import InputError

ColumnKind = Literal["number", "category", "vector", "set", "text"] | TimeKind

_FEWEST_TO_JUDGE = 20  # with fewer rows, values that all differ prove nothing
_ROW_NUMBER_NAME = r"\(unnamed_\d+\)|unnamed:_\d+|_?index_level_\d+_?"
_ID_NAME = r"(?i:(^|[\W_])(id|uuid|guid)|^(index|idx|level_0|row[\W_]?(num(ber)?|names?|no)?))$|[a-z](Id|ID)$"
# `valid` and `is_valid` alone are likelier to describe the node than its split.
_SPLIT_MASK_NAME = r"(is_|in_|mask_)?(train(ing)?|val(id(ation)?)?|dev|test)(_mask|_set)?(?<!^valid)(?<!^is_valid)"
_SPLIT_WORDS = {"train", "training", "valid", "val", "validation", "dev", "test"}
_ITEM = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_ODD_VECTOR = (
    rf"^((array|tensor)\()?[\[({{]+\s*{_ITEM}([\s,;|]+{_ITEM})+[\s,]*[\])}}]+(, dtype=[\w.]+\))?$"
    r"|^\(\d+,\s*\[[\d,\s]*\],\s*\[[^\]]*\]\)$"  # a sparse vector of Spark ML
    rf"|^{_ITEM}((\s*[;|]\s*|,\s+){_ITEM})+$|^[+-]?\d*\.\d+([eE][+-]?\d+)?([\s,]+{_ITEM})+$"
)


class Unused(NamedTuple):
    reason: str
    change: str = ""
    surprising: bool = False  # it gets a warning too


def is_row_index(name: str) -> bool:
    """Spreadsheets and pandas leave such columns behind."""
    return re.fullmatch(_ROW_NUMBER_NAME, column_key(name)) is not None


def is_named_like_an_id(name: str) -> bool:
    return re.search(_ID_NAME, name) is not None


def column_kind(
    sheet: Sheet, name: str, seen: np.ndarray, most_categories: int, beside: Sequence[Sheet] = ()
) -> ColumnKind | Unused:
    if is_row_index(name):
        return Unused("row numbers", "--numeric")
    if pa.types.is_nested(sheet.table[name].type) and seen.any():  # a column of vectors may not fit in memory
        sheet = sheet.with_only(name, sheet.table[name]).sample(seen)
        seen = np.ones(len(sheet), bool)
    if re.fullmatch(_SPLIT_MASK_NAME, column_key(name)) and _is_yes_or_no(sheet.values(name)):
        return Unused("a split mask", "--numeric")
    values = sheet.values(name)
    if values.filter(seen).null_count == seen.sum():  # so it will be switched off, whatever its kind
        seen = np.ones(len(sheet), bool)
    values = values.filter(seen).drop_null()
    if (numbers := as_plain_numbers(values)) is not None:
        if len(np.unique(numbers[:1000])) > 1 and not is_named_like_an_id(name) and are_compact_dates(values):
            return "date"
        return _numeric_kind(name, numbers[~np.isnan(numbers)], len(sheet), most_categories)
    if is_text(values.type):
        # Only words, so the tests below can be spared. With no other word, true and false are a number.
        if not matches(values, r"\pN|^\[").any() and not matches(values, r"(?i)^(true|false)$").all():
            return _word_kind(name, values, most_categories)
        _refuse_odd_vectors(sheet, name, values)
    if holds_lists(values):
        return _list_kind(sheet.with_only(name, sheet.table[name]).keeping(seen), name)
    if kind := time_kind(values, [sheet, *beside]):
        if kind == "ambiguous date":
            return Unused(
                "dates that may begin with the day, the month or the year", "write them like 2024-02-01", True
            )
        return kind
    if looks_numeric(values):
        return "number"
    return _word_kind(name, sheet.text(name).filter(seen).drop_null(), most_categories)


def _is_yes_or_no(values: pa.Array) -> bool:
    if pa.types.is_nested(values.type):
        return False
    return bool(matches(values.drop_null().cast(pa.string()), r"^(?i)([01](\.0)?|true|false)$").all())


def _numeric_kind(name: str, numbers: np.ndarray, rows: int, most_categories: int) -> ColumnKind | Unused:
    if len(numbers) < 2 or (numbers != numbers.round()).any():
        return "number"
    distinct = len(np.unique(numbers))
    all_differ = distinct == len(numbers)
    if is_named_like_an_id(name):
        is_a_code = distinct < 0.98 * len(numbers) and distinct <= most_categories
        return "category" if is_a_code else Unused("an id", "--numeric")
    if all_differ and distinct >= _FEWEST_TO_JUDGE and np.ptp(numbers) < rows:
        return Unused("row numbers", "--numeric")
    return Unused("an id", "--numeric") if are_serial_numbers(numbers) else "number"


def _refuse_odd_vectors(sheet: Sheet, name: str, values: pa.Array) -> None:
    odd = matches(values, _ODD_VECTOR) & ~matches(values, r"^\[[^\[]*,.*\]$|^\d{1,3}(\.\d{3})+,\d+$")
    if 2 * odd.sum() > len(values):
        raise InputError(
            f"{sheet.path}: column '{name}' holds vectors spelt like {str(values[int(odd.argmax())])[:40]!r}, and "
            f"inl-scale reads them only as [1.5, 2] or Parquet lists. If they are no vectors, pass --categorical "
            f"'{name}'. Or convert them: {HOW_TO_CONVERT}"
        )


def _list_kind(sheet: Sheet, name: str) -> ColumnKind:
    _, items, lengths = read_lists(sheet, name)
    if pa.types.is_floating(items.type) or pa.types.is_decimal(items.type):
        return "vector"
    same_length = len(np.unique(lengths[lengths >= 0])) == 1
    return "vector" if pa.types.is_integer(items.type) and same_length else "set"


def _word_kind(name: str, text: pa.Array, most_categories: int) -> ColumnKind | Unused:
    distinct = text.unique()
    words = set(pc.utf8_lower(distinct[:10]).to_pylist())
    if "train" in words and words <= _SPLIT_WORDS:
        return Unused("the names of splits", "--split", True)
    words_a_cell = pc.mean(pc.count_substring_regex(text, r"\S+")).as_py() or 0
    many = len(distinct) >= _FEWEST_TO_JUDGE
    mostly_differ = 2 * len(distinct) > len(text)
    if words_a_cell >= 4 and (mostly_differ or len(distinct) > most_categories):
        return "text"
    if len(distinct) >= 0.98 * len(text) and (many or is_named_like_an_id(name)):
        return Unused("an id or a name, since it differs in every row", "--categorical, --text")
    if words_a_cell >= 2 and many and mostly_differ:
        return "text"
    return "category"
