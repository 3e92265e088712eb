"""The splits of a table of nodes, or of a task's rows: as the table states them, or else invented."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from inl_scale.apps.tables import shifts
from inl_scale.apps.tables.options import TableOptions
from inl_scale.apps.tables.recipe import Reading
from inl_scale.apps.tables.sheet import Sheet
from inl_scale.graph.manifest import ImportReport
from inl_scale.graph.splits import SplitRule, Splits


@dataclass
class StatedSplits:
    splits: Splits
    roles: dict[str, tuple[str, str]]  # of the columns that state them, each with the flag that changes it
    shift_column: str | None = None


def stated_splits(
    sheet: Sheet, options: TableOptions, to_apply: bool, report: ImportReport, reads_masks: bool = False
) -> StatedSplits | None:
    """To apply a model, a column that the options name may be absent."""
    if options.split_by:
        column = sheet.optional(options.split_by, "split-by", to_apply)
        if column is None:
            return None
        splits = shifts.from_shift(sheet, column, options, not to_apply)
        return StatedSplits(splits, {column: ("the shift, and so the split", "--split-by")}, column)
    role = ("the split", "--split")
    if column := sheet.optional(options.split, "split", to_apply):
        return StatedSplits(shifts.from_column(sheet, column, report.warnings), {column: role})
    if reads_masks and (masks := shifts.mask_columns(sheet)):
        return StatedSplits(shifts.from_masks(sheet, masks), dict.fromkeys(masks.values(), role))
    return None


def invented_splits(
    ids: pa.Array,
    labelled: np.ndarray,
    fresh: SplitRule,
    reading: Reading | None,
    report: ImportReport,
    *,
    is_by_rows: bool,
    times: np.ndarray | None = None,
) -> tuple[Splits, SplitRule | None]:
    """A model's own rule wins over the `fresh` one, unless that only moves the cuts to later times.

    `is_by_rows` where an older model was trained on these very rows, or it would be scored on its training nodes.
    """
    earlier = reading.recipe.split if reading else None
    to_apply = bool(reading and reading.to_apply)
    report.split = "invented"
    if is_by_rows and not earlier and not fresh.cuts:
        return Splits.random(labelled, fresh.seed), None
    if to_apply and not (earlier and labelled.any()):
        report.split = "absent"
        return Splits.all_test(len(ids)), None
    keeps_earlier = earlier and (to_apply or not earlier.spares_the_test_of(fresh))
    rule = earlier if earlier and keeps_earlier else fresh
    return rule.splits(ids, labelled, times), rule
