"""A node table's labels: text or numbers, in one column or many, possibly missing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.tables.columns import indicator_matrix, numbered
from inl_scale.apps.tables.lists import holds_lists, read_lists
from inl_scale.apps.tables.numbers import decimal_mark, read_numbers
from inl_scale.apps.tables.sheet import MISSING_WORDS, Sheet, column_key, mask_of, matches
from inl_scale.apps.tables.spelling import near_twins, truth_values
from inl_scale.tasks.task import Task
from inl_scale.tasks.truth import respelt
from inl_scale.utils.errors import InputError

MOST_CLASSES = 10_000
_WRITTEN_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
_WITH_THOUSANDS = r"^[+-]?\d{1,3}((,\d{3})+(\.\d+)?|(\.\d{3})+(,\d+)?|(['’\p{Zs}]\d{3})+([.,]\d+)?)$"
_FAILED_CALCULATION = r"^(#(DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC)!|#NAME\?)$"  # as spreadsheets write them
_FORMAT_1_MISSING = ("na", "n/a", "#n/a", "nan", "null", "\\n")
_MAY_BE_CLASSES = ("none", "-")  # as in none, mild and severe; or + and -
_MAY_MEAN_UNLABELLED = {"-1", "-999", "unknown", "unk", "unlabelled", "unlabeled", "missing", *_MAY_BE_CLASSES}


@dataclass
class Labels:
    values: np.ndarray  # class numbers, or a 0/1 column for each label; -1 where missing
    classes: list[str]
    listed: bool = False
    decimal_mark: str | None = None
    warnings: list[str] = field(default_factory=list)


def label_columns(sheet: Sheet, given: Sequence[str], required: bool) -> list[str]:
    if given:
        return [sheet.require(name, "--label") for name in given if required or sheet.find(name)]
    single = sheet.find("label")
    several = [name for name in sheet.names if column_key(name).startswith("label_")]
    if single and several:
        raise InputError(
            f"{sheet.path} has both '{single}' and '{several[0]}': name the labels with --label, "
            "and --ignore any column that gives them away"
        )
    return [single] if single else several


def read_labels(
    sheet: Sheet,
    names: Sequence[str],
    unlabelled: Sequence[str],
    task: str | None,
    decimal: str | None,
    model: Task | None,
    usual_mark: str | None,
) -> Labels:
    """`task` is the one asked for. The task of a `model` that they are read for takes its place."""
    task = model.kind if model else task
    if not names:
        return Labels(np.full(len(sheet), -1), [])
    if len(names) > 1 and task == "regression":
        raise InputError(
            f"{sheet.path} has {len(names)} label columns, and a regression takes one: name it with --label"
        )
    if len(names) > 1:
        return _yes_or_no_columns(sheet, names, unlabelled)
    (name,) = names
    if holds_lists(sheet.values(name)):
        rows, items, lengths = read_lists(sheet, name)
        return _label_sets(sheet, rows, items.cast(pa.string()), lengths >= 0)
    cells = _known_labels(sheet, name, unlabelled)
    if task in (None, "multilabel") and _are_joined_labels(cells, certain=task is not None):
        parts = pc.split_pattern(cells, ";")
        items = pc.utf8_trim_whitespace(pc.list_flatten(parts))
        items = pc.if_else(pc.equal(items, ""), None, items)
        labels = _label_sets(sheet, pc.list_parent_indices(parts).to_numpy(), items, mask_of(cells.is_valid()))
        labels.warnings.append(f"{sheet.path}: semicolons in '{name}' join several labels, so the task is multi-label.")
        return labels
    if task == "multilabel":
        return _yes_or_no_columns(sheet, names, unlabelled)
    if task == "regression" or _are_quantities(cells):
        return _quantities(sheet.with_only(name, cells), name, decimal, usual_mark)
    if not model:  # one that was trained with such a class may go on with it
        problem = f"{{}} in column '{name}' is a failed calculation: correct it, or name it with --unlabelled"
        sheet.refuse(matches(cells, _FAILED_CALCULATION), name, problem)
    labels = _classes(sheet, name, _with_one_word_for_yes(cells) if sheet.rules.unifies_spellings else cells)
    if model:
        labels.classes = respelt(labels.classes, like=model.classes)
    return labels


def _with_one_word_for_yes(cells: pa.Array) -> pa.Array:
    """Joined exports may say both true and 1."""
    words = {word.lower() for word in _without_decimals(cells.unique().drop_null()).to_pylist()}
    are_mixed = len(words) > 2 and words <= {"true", "false", "t", "f", "yes", "no", "1", "0"}
    return truth_values(_without_decimals(cells)).cast(pa.string()) if are_mixed else cells


def _are_quantities(cells: pa.Array) -> bool:
    """Whether most are numbers, of which some are not whole. A stray word among those is an error, not a class."""
    written = cells.drop_null()
    is_number = matches(written, _WRITTEN_NUMBER)
    is_amount = matches(written, _WITH_THOUSANDS) & ~is_number
    numbers = pc.replace_substring(written.filter(is_number), ",", ".").cast(pa.float64()).to_numpy()
    return bool((is_number | is_amount).sum() > 0.9 * len(written) and (is_amount.any() or (numbers % 1).any()))


def _quantities(sheet: Sheet, name: str, decimal: str | None, usual_mark: str | None) -> Labels:
    mark = decimal_mark(sheet, [name], decimal, usual_mark)
    values = read_numbers(sheet, name, mark, "correct it, or name it with --unlabelled")
    return Labels(values.astype(np.float64), [name], decimal_mark=mark)


def _without_decimals(cells: pa.Array) -> pa.Array:
    """1.0 is the class 1, as pandas saves a column with gaps."""
    return pc.replace_substring_regex(cells, r"^([+-]?\d+)[.,]0*$", r"\1")


def _among(cells: pa.Array, words: Sequence[str]) -> pa.Array:
    lowered = pc.utf8_lower(pa.array(words, pa.string()))
    return pc.is_in(_without_decimals(pc.utf8_lower(cells)), _without_decimals(lowered))


def _known_labels(sheet: Sheet, name: str, unlabelled: Sequence[str]) -> pa.Array:
    """The column as text, with nulls where there is no label."""
    cells = sheet.text(name)
    if not sheet.rules.knows_missing_words:
        return pc.if_else(_among(cells, _FORMAT_1_MISSING), None, cells)
    missing = [*MISSING_WORDS, *unlabelled]
    rest = cells.filter(pc.invert(_among(cells, missing))).drop_null()
    if not matches(rest, _WRITTEN_NUMBER + "|^(?i)(true|false)$").all():
        missing = [*(word for word in MISSING_WORDS if word not in _MAY_BE_CLASSES), *unlabelled]
    return pc.if_else(_among(cells, missing), None, cells)


def _are_joined_labels(cells: pa.Array, certain: bool) -> bool:
    """Whether some cell is like `a;b`, where `a` also stands alone."""
    distinct = set(cells.drop_null().unique().to_pylist())
    parts = {part.strip() for cell in distinct if ";" in cell for part in cell.split(";")}
    if certain:
        return not matches(pa.array(distinct, pa.string()), r"^(?i)([01]([.,]0*)?|true|false)$").all()
    return bool(parts & distinct)


def _label_sets(sheet: Sheet, rows: np.ndarray, items: pa.Array, known: np.ndarray) -> Labels:
    matrix, classes = indicator_matrix(rows, items, len(sheet))
    _check_count(sheet, len(classes))
    values = matrix.astype(np.int8).toarray()
    values[~known] = -1
    return Labels(values, classes, listed=True)


def _check_count(sheet: Sheet, count: int) -> None:
    if count > MOST_CLASSES:
        raise InputError(f"{sheet.path} has {count:,} labels, and the limit is {MOST_CLASSES:,}: drop the rarest")


def _yes_or_no_columns(sheet: Sheet, names: Sequence[str], unlabelled: Sequence[str]) -> Labels:
    _check_count(sheet, len(names))
    columns = []
    for name in names:
        own = sheet
        if unlabelled:
            own = sheet.with_only(name, pc.if_else(_among(sheet.text(name), unlabelled), None, sheet.text(name)))
        values = read_numbers(own, name, None, "use 0, 1 or nothing, or name it with --unlabelled")
        problem = (
            f"{{}} in the label column '{name}' is not 0 or 1: correct it, name it with --unlabelled, "
            "or choose one column with --label"
        )
        sheet.refuse((values != 0) & (values != 1) & ~np.isnan(values), name, problem)
        columns.append(np.nan_to_num(values, nan=-1).astype(np.int8))
    return Labels(np.stack(columns, axis=1), list(names))


def _classes(sheet: Sheet, name: str, cells: pa.Array) -> Labels:
    numeric = bool(matches(cells.drop_null(), _WRITTEN_NUMBER).all())
    if numeric:
        cells = _without_decimals(cells)
    values, classes = numbered(cells)
    if len(classes) > min(MOST_CLASSES, max(20, (values >= 0).sum() / 2)):
        kind = "looks like a quantity" if numeric else "looks like free text"
        fix = "pass --task regression" if numeric else "choose another --label"
        raise InputError(
            f"{sheet.path}: the label '{name}' {kind}, with {len(classes):,} different values "
            f"(the limit is {MOST_CLASSES:,}, or half the rows): {fix}"
        )
    _refuse_near_twins(sheet, name, values, classes)
    return Labels(values, classes, warnings=_class_warnings(sheet, name, classes) + _strays(sheet, name, cells))


def _strays(sheet: Sheet, name: str, cells: pa.Array) -> list[str]:
    """A few words among numbers may be a class such as 4+, or a slip."""
    is_known = mask_of(cells.is_valid())
    is_word = is_known & ~matches(cells, _WRITTEN_NUMBER) & ~mask_of(_among(cells, list(_MAY_MEAN_UNLABELLED)))
    if not 0 < is_word.sum() < 0.05 * is_known.sum():
        return []
    return [sheet.complaint(is_word, name, f"{{}} counts as a class of '{name}', whose others are numbers") + "."]


def _refuse_near_twins(sheet: Sheet, name: str, values: np.ndarray, classes: list[str]) -> None:
    if twins := near_twins(classes):
        problem = f"the label {{}} differs from '{twins[0]}' only in letter case or a mark: spell it one way"
        sheet.refuse(values == classes.index(twins[1]), name, problem)


def _class_warnings(sheet: Sheet, name: str, classes: list[str]) -> list[str]:
    if len(classes) < 3:
        return []
    warnings = [
        f"{sheet.path}: the label '{each}' counts as a class. If it means unlabelled, import with --unlabelled {each}."
        for each in classes
        if each.lower() in _MAY_MEAN_UNLABELLED
    ]
    joined = next((each for each in classes if any(mark in each for mark in ";|")), None)
    if joined:
        warnings.append(
            f"{sheet.path}: '{joined}' in '{name}' counts as one class. "
            'For several labels, write a list like ["a", "b"].'
        )
    return warnings
