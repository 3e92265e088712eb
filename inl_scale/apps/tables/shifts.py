"""Splits from a `split` column, or from values and ranges of the column that states a shift."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.tables.columns import numbered
from inl_scale.apps.tables.dates import YEAR_LAST, read_times, time_kind
from inl_scale.apps.tables.numbers import decimal_mark, read_numbers
from inl_scale.apps.tables.options import TableOptions
from inl_scale.apps.tables.sheet import Sheet, mask_of, matches, without_missing_words
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.splits import Splits, check_split_count
from inl_scale.utils.errors import InputError

_ISO_DATE = r"\d{4}-\d\d(-\d\d([ T].*)?)?$"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_NEAR_MISSES = ("val", "validation", "dev", "training")


_MASK_PREFIXES = {TRAIN: ("train",), VALID: ("val", "valid", "validation"), "test": ("test",)}


def from_column(sheet: Sheet, name: str, warnings: list[str]) -> Splits:
    written = without_missing_words(sheet.text(name)) if sheet.rules.knows_missing_words else sheet.text(name)
    plain = pc.utf8_rtrim(pc.utf8_normalize(written, "NFKC"), ".")  # or "train." would name a test set
    codes, values = numbered(pc.utf8_lower(plain if sheet.rules.knows_missing_words else written))
    check_split_count(values)
    members = {}
    for index, value in enumerate(values):
        rows = np.flatnonzero(codes == index)
        members[value if value in (TRAIN, VALID) else written[rows[0]].as_py()] = rows
        if value in _NEAR_MISSES:
            warnings.append(
                f"{sheet.path}: '{value}' in column '{name}' names a test set. Only 'train' and 'valid' are special."
            )
    return Splits.of(members, len(sheet))


def mask_columns(sheet: Sheet) -> dict[str, str]:
    """Each split's column in DGL's layout: train_mask, val_mask and test_mask."""
    found = {}
    for split, prefixes in _MASK_PREFIXES.items():
        for prefix in prefixes:
            if column := sheet.find(f"{prefix}_mask"):
                found[split] = column
    return found


def from_masks(sheet: Sheet, columns: dict[str, str]) -> Splits:
    members = {split: read_numbers(sheet, name, None, "use true or false") > 0 for split, name in columns.items()}
    in_several = np.sum(list(members.values()), axis=0) > 1
    sheet.refuse(in_several, next(iter(columns.values())), "this node is in several split masks: keep the splits apart")
    return Splits.of(members, len(sheet))


class Times:
    """A column that can be compared with a range's ends: numbers, or ISO dates, which order as text."""

    def __init__(self, values: np.ndarray | pa.Array, where: str) -> None:
        self.values = values
        self.where = where

    @classmethod
    def read(cls, sheet: Sheet, name: str, decimal: str | None) -> Times:
        where = f"column '{name}' of {sheet.path}"
        text = pc.replace_substring_regex(without_missing_words(sheet.text(name)), r"(\d)T(\d)", r"\1 \2")
        is_iso = matches(text, "^" + _ISO_DATE)
        fix = "a range needs numbers, or dates written like 2024-02-01"
        if (is_iso == mask_of(text.is_valid())).all() and is_iso.any():
            return cls(text, where)
        kind = time_kind(text.drop_null(), [sheet]) if matches(text, r"\d[-/. A-Za-z]+\w[-/. ,]*\d").any() else None
        if kind and kind not in ("duration", "ambiguous date"):
            text = _as_iso(read_times(text, kind))
            is_iso = mask_of(text.is_valid())
        if is_iso.any():
            unread = ~is_iso & mask_of(sheet.values(name).is_valid())
            sheet.refuse(unread, name, f"{{}} in column '{name}' is not a date: {fix}")
            return cls(text, where)
        sheet.refuse(matches(text, YEAR_LAST), name, f"{{}} in column '{name}' is an ambiguous date: {fix}")
        return cls(read_numbers(sheet, name, decimal_mark(sheet, [name], decimal), fix), where)

    def beyond(self, end: str, later: bool) -> np.ndarray:
        """Strictly after, or before, `end`. A year or month stands for all of its days."""
        if isinstance(self.values, np.ndarray):
            if not re.match(_NUMBER, end):
                raise InputError(
                    f"'{end}' cannot end a range over {self.where}, which holds numbers: write ranges like "
                    "2012..2014, or if they are a spreadsheet's serial dates, save them formatted like 2024-02-01"
                )
            return self.values > float(end) if later else self.values < float(end)
        if not re.match(r"\d{4}$|" + _ISO_DATE, end):
            raise InputError(f"'{end}' cannot end a range over {self.where}: write ranges like 2023..2024-06")
        cut = pc.utf8_slice_codeunits(self.values, 0, len(end))
        return mask_of((pc.greater if later else pc.less)(cut, end.replace("T", " ")))

    def known(self) -> np.ndarray:
        return ~np.isnan(self.values) if isinstance(self.values, np.ndarray) else mask_of(self.values.is_valid())

    def within(self, item: str) -> np.ndarray:
        low, dots, high = item.partition("..")
        inside = self.known()
        for end, later in ((low.strip(), False), ((high if dots else low).strip(), True)):
            inside &= ~self.beyond(end, later) if end else True
        return inside


def _as_iso(days: np.ndarray) -> pa.Array:
    seconds = pa.array(np.rint(days * 86_400), from_pandas=True).cast(pa.int64())
    return seconds.cast(pa.timestamp("s")).cast(pa.string())


def _named_sets(options: TableOptions) -> dict[str, Sequence[str]]:
    sets = {TRAIN: options.train, VALID: options.valid} | {item: (item,) for item in options.test}
    return {name: items for name, items in sets.items() if items}


def from_shift(sheet: Sheet, name: str, options: TableOptions, strict: bool) -> Splits:
    """Nodes that no set names join the graph last and are not scored; with no --test, they are the test set."""
    text = sheet.text(name)
    sets = _named_sets(options)
    values = numbered(text)[1]
    known = ", ".join(values) if len(values) <= 12 else f"{values[0]} to {values[-1]}"
    if not options.train:
        raise InputError(f"--split-by {name} needs --train, and usually --valid and --test. Its values are {known}")
    items = [item for own in sets.values() for item in own]
    present = without_missing_words(pa.array(values, pa.string())).drop_null().to_pylist()
    all_comparable = all(re.match(f"{_NUMBER}|{_ISO_DATE}", each) for each in [*items, *present])
    ordered = all_comparable or any(".." in item for item in items)
    times = Times.read(sheet, name, options.decimal) if ordered else None
    members = {split: np.zeros(len(sheet), bool) for split in sets}
    for split, own in sets.items():
        for item in own:
            rows = times.within(item) if times else mask_of(pc.equal(pc.utf8_lower(text), item.lower()))
            if strict and not rows.any():
                raise InputError(f"no row of {sheet.path} has {name} {item}: its values are {known}")
            members[split] |= rows
    has_a_value = times.known() if times and sheet.rules.knows_missing_words else mask_of(text.is_valid())
    rest = has_a_value & ~np.any(list(members.values()), axis=0)
    if rest.any() and not (options.test and strict):
        members["other" if options.test else "test"] = rest
    splits = Splits.of(members, len(sheet), staged=options.edge_time is not None)
    if options.edge_time:
        splits.last_tier = splits.tier_count  # for edges later than every split
    splits.context_tier = np.full(len(sheet), splits.tier_count - 1)
    return splits


def tier_ends(options: TableOptions, splits: Splits) -> list[tuple[int, list[str]]]:
    """Each split's tier and the upper ends of its ranges; an open range has the end ''."""
    sets = _named_sets(options)
    return [
        (tier, [item.split("..")[-1].strip() for item in sets.get(name, [".."])]) for name, tier in splits.tiers.items()
    ]


def edge_tiers(times: Times, ends: list[tuple[int, list[str]]], last_tier: int) -> np.ndarray:
    """The first tier whose split reaches an edge's time. An edge with no time comes after them all."""
    tier = np.full(len(times.known()), last_tier, np.int8)
    for own, uppers in reversed(ends):
        for end in uppers:
            tier[~times.beyond(end, later=True) if end else slice(None)] = own
    return np.where(times.known(), tier, last_tier)
