"""How a store's tables were read. A model keeps this, so that later tables are read alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from inl_scale.compat import ReadingRules
from inl_scale.graph.manifest import ImportReport
from inl_scale.graph.schema import Schema
from inl_scale.graph.splits import SplitRule, Splits
from inl_scale.importing.kinds import ColumnKind
from inl_scale.importing.spelling import Spelling
from inl_scale.settings import added


class Recipe(BaseModel):
    """A manifest's `origin`."""

    options: dict[str, Any] = {}  # the flags, but for those that belong to particular files
    kinds: dict[str, ColumnKind] | None = None  # of the feature columns; None if the store came from no table
    edge_features: list[str] = []
    weighted: bool = False
    ids: str = ""  # before format 3: their hash, by which the training tables are known again
    listed_labels: bool = False
    # Format 1 knew no missing words among categories, and stored numbers with no offset.
    as_format_1: bool = True
    format: int = added(2)
    split: SplitRule | None = added(None)  # if it was invented
    spelling: dict[str, Spelling] = added({})  # of 'nodes' and of 'edges'

    @property
    def rules(self) -> ReadingRules:
        return ReadingRules.of(1 if self.as_format_1 else self.format)


@dataclass
class Reading:
    """Tables are to be read by a model's columns. To apply the model, labels and splits may be absent."""

    schema: Schema
    purpose: Literal["apply", "resume", "continue"] = "apply"  # the last is `--start-from`
    is_scored: bool = True  # so that links need their negatives

    @property
    def to_apply(self) -> bool:
        return self.purpose == "apply"

    @property
    def recipe(self) -> Recipe:
        conventions = {"options": {"directed": self.schema.directed}, "weighted": self.schema.weighted}
        return Recipe.model_validate(conventions | self.schema.origin)


def missing_split(
    reading: Reading | None,
    ids: pa.Array,
    labelled: np.ndarray,
    seed: int,
    are_the_same_rows: bool,
    report: ImportReport,
) -> tuple[Splits, SplitRule | None]:
    """For nodes with no stated split. The rule is that of the model, if it has one."""
    recipe = reading.recipe if reading else None
    rule = recipe.split if recipe else None
    report.split = "invented"
    if recipe and not rule and not ReadingRules.of(recipe.format).goes_by_ids and are_the_same_rows:
        return Splits.random(labelled, seed), None
    if reading and reading.to_apply and not (rule and labelled.any()):
        report.split = "absent"
        return Splits.all_test(len(ids)), None
    rule = rule or SplitRule(seed=seed)
    return rule.splits(ids, labelled), rule
