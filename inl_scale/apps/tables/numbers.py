"""Numbers as people write them, with no silent guess where a mark could mean two things."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.tables.sheet import Sheet, is_text, mask_of, matches, without_missing_words
from inl_scale.apps.tables.spelling import truth_values

_NUMBER_LIKE = (
    r"^[(\p{Sc} ]*[+\-−]?[\p{Sc} ]*[.,]?\d[\d.,'’\p{Zs}]*([eE][+-]?\d+)?[%\p{Sc}\p{Zs})\-]*$|^(?i)[+-]?inf(inity)?$"
)
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$|^(?i)[+-]?inf(inity)?$"
_DATE = r"^\d{1,4}[.]\d{1,2}[.]\d{1,4}$"


def _grouped(separator: str, mark: str) -> str:
    return rf"^[+-]?[1-9]\d{{0,2}}([{separator}'’\p{{Zs}}]\d{{3}})+({mark}\d*)?$"


def _present(cells: pa.Array) -> pa.Array:
    return without_missing_words(pc.utf8_normalize(cells, "NFKC"))  # full-width digits


def _truth_values(cells: pa.Array) -> np.ndarray:
    """1 for true, 0 for false, NaN for anything else."""
    return pc.index_in(pc.utf8_lower(cells), pa.array(["false", "true"])).to_numpy(zero_copy_only=False)


def _has_numeric_type(cells: pa.Array) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)
    return any(test(cells.type) for test in tests)


def as_plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """float64 with NaN for nulls, if Arrow can cast them all. This is the quick way, which most columns take."""
    if not (is_text(cells.type) or _has_numeric_type(cells)):
        return None
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def looks_numeric(cells: pa.Array) -> bool:
    """Whether half or more of the cells are numbers, so that the others are mistakes and not categories."""
    if not is_text(cells.type):
        return _has_numeric_type(cells)
    cells = _present(cells).drop_null()
    numeric = (matches(cells, _NUMBER_LIKE) & ~matches(cells, _DATE)) | (_truth_values(cells) >= 0)
    return 2 * numeric.sum() >= len(cells)


def decimal_mark(sheet: Sheet, names: Iterable[str], given: str | None, usual: str | None = None) -> str | None:
    """The mark that these columns prove, or else the `usual` one. None if that is not known and they hold no comma."""
    if given:
        return given
    columns = {name: sheet.cells(name) for name in names}
    columns = {name: cells for name, cells in columns.items() if is_text(cells.type)}
    doubtful = {name: cells for name, cells in columns.items() if pc.any(pc.match_substring(cells, ",")).as_py()}
    if not doubtful and usual != ",":
        return usual
    commas = 0
    points = 0
    for cells in columns.values():
        commas += (
            matches(cells, r"^[+\-−]?[\d.'’\p{Zs}]*,\d+([eE][+-]?\d+)?$") & ~matches(cells, _grouped(",", r"\."))
        ).sum()
        points += (
            matches(cells, r"^[+\-−]?[\d,'’\p{Zs}]*\.\d+([eE][+-]?\d+)?$") & ~matches(cells, _grouped(".", ","))
        ).sum()
        points += matches(cells, r"^[+-]?\d{1,3}((,\d{3}){2,}|(,\d{3})+\.\d+)$").sum()
    if commas or points:
        return "," if commas > points else "."
    if usual:
        return usual
    for name, cells in doubtful.items():
        problem = (
            f"{{}} in column '{name}' may have a decimal comma or a thousands comma: pass --decimal , or --decimal ."
        )
        sheet.refuse(matches(cells, _grouped(",", r"\.")), name, problem)
    return None


def read_numbers(sheet: Sheet, name: str, mark: str | None, fix: str = "correct it") -> np.ndarray:
    """A column as float64, with NaN for missing values."""
    cells = sheet.values(name)
    values = None if is_text(cells.type) and mark == "," else as_plain_numbers(cells)
    if values is None:
        values = _read_written_numbers(sheet, name, mark or ".", fix)
    problem = f"{{}} in column '{name}' is infinite or too large: correct it"
    sheet.refuse(np.abs(values) > np.finfo(np.float32).max, name, problem)
    return values


def _read_written_numbers(sheet: Sheet, name: str, mark: str, fix: str) -> np.ndarray:
    cells = pc.replace_substring(_present(sheet.text(name)), "−", "-")
    other = "," if mark == "." else "."
    grouped = pc.match_substring_regex(cells, _grouped(other, f"[{mark}]"))
    cells = pc.if_else(grouped, pc.replace_substring_regex(cells, rf"[{other}'’\p{{Zs}}]", ""), cells)
    wrong_mark = mask_of(pc.match_substring(cells, other))
    truth = truth_values(cells).to_numpy(zero_copy_only=False)
    cells = pc.replace_substring(cells, mark, ".")
    plain = matches(cells, _PLAIN)
    problem = f"{{}} in column '{name}' does not use the decimal mark '{mark}': correct it, or set --decimal"
    sheet.refuse(wrong_mark & matches(cells, r"^[+-]?[\d.,]+$"), name, problem)
    problem = f"{{}} is not a number, in the numeric column '{name}': {fix}"
    sheet.refuse((wrong_mark | ~plain) & mask_of(cells.is_valid()) & ~(truth >= 0), name, problem)
    values = pc.if_else(pa.array(plain), cells, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(truth >= 0, truth, values)
