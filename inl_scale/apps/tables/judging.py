"""What each column of a table becomes: what the user asks for, or else what its cells suggest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from inl_scale.apps.tables.column_report import unused_report
from inl_scale.apps.tables.kinds import ColumnKind, Unused, column_kind
from inl_scale.apps.tables.sheet import Sheet
from inl_scale.graph.manifest import ColumnReport, ImportReport


class ColumnChoices(Protocol):
    """The flags of an import, or a table's keys in a YAML file."""

    numeric: tuple[str, ...]
    text: tuple[str, ...]
    categorical: tuple[str, ...]
    max_categories: int


class ColumnJudge:
    """It reads only the `seen` rows, so held-out ones change nothing. Sheets `beside` may settle how dates read."""

    def __init__(self, sheet: Sheet, choices: ColumnChoices, seen: np.ndarray, beside: Sequence[Sheet] = ()) -> None:
        self.sheet = sheet
        self.max_categories = choices.max_categories
        self.seen = seen
        self.beside = beside
        self.asked: dict[str, ColumnKind] = {sheet.require(name, "--numeric"): "number" for name in choices.numeric}
        self.asked |= {sheet.require(name, "--text"): "text" for name in choices.text}
        self.asked |= {sheet.require(name, "--categorical"): "category" for name in choices.categorical}

    def kind_of(self, name: str) -> ColumnKind | Unused:
        return self.asked.get(name) or column_kind(self.sheet, name, self.seen, self.max_categories, self.beside)

    def leave_out(self, table: str, name: str, why: Unused, report: ImportReport) -> ColumnReport:
        if why.surprising:
            report.warnings.append(
                f"{self.sheet.path}: column '{name}' is not used, since it holds {why.reason}: {why.change}."
            )
        return unused_report(table, name, why)
