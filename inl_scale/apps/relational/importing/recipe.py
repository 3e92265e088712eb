"""How linked tables were read. A model keeps this, so that later ones are read and summarised alike."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from inl_scale.apps.tables.dates import TimeKind
from inl_scale.apps.tables.kinds import ColumnKind
from inl_scale.apps.tables.spelling import Spelling
from inl_scale.config.base import added
from inl_scale.graph.columns import MOST_CATEGORIES


class Measure(BaseModel):
    """A feature of a table that goes into the summaries."""

    name: str
    column: str
    offset: float = 0
    step: float = 1  # it is summed in whole steps, so that no sum depends on the order of its terms


class TableRecipe(BaseModel):
    kinds: dict[str, ColumnKind]
    offsets: dict[str, list[float]] = {}
    measures: list[Measure] = []
    time: TimeKind | None = added(None)
    dates: dict[str, TimeKind | None] = added({})  # columns that count by their age; None for numbers since 1970
    in_advance: list[str] = added([])
    spelling: Spelling = added(Spelling())
    max_categories: int = added(MOST_CATEGORIES)


class LinkedRecipe(BaseModel):
    """A manifest's `origin`, under 'linked'."""

    tables: dict[str, TableRecipe] = {}
    windows: list[float] = []
    label_measures: list[Measure] = []
    format: int = added(2)
    time: TimeKind | None = added(None)  # of the task
    time_unit: float | None = added(None)  # in seconds, where the task's times are numbers since 1970
    time_step: int | None = added(None)  # as `Clock.step`
    label_mark: str | None = added(None)  # of decimals

    @classmethod
    def in_origin(cls, origin: dict[str, Any]) -> LinkedRecipe | None:
        return cls.model_validate(origin["linked"]) if "linked" in origin else None
