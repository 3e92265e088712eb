"""How a store's tables were read. A model keeps this, so that later tables are read alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from inl_scale.apps.tables.kinds import ColumnKind
from inl_scale.apps.tables.spelling import Spelling
from inl_scale.config.base import added
from inl_scale.graph.schema import Schema
from inl_scale.graph.splits import SplitRule
from inl_scale.utils.compat import ReadingRules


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
    kind_column: str | None = added(None)  # of the edge table
    edge_kinds: list[str] = added([])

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
    def was_split_by_rows(self) -> bool:
        return not ReadingRules.of(self.recipe.format).goes_by_ids

    @property
    def recipe(self) -> Recipe:
        conventions = {"options": {"directed": self.schema.directed}, "weighted": self.schema.weighted}
        return Recipe.model_validate(conventions | self.schema.origin)
