"""How linked tables were read. A model keeps this, so that later ones are read and summarised alike."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from inl_scale.importing.kinds import ColumnKind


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


class LinkedRecipe(BaseModel):
    """A manifest's `origin`, under 'linked'."""

    tables: dict[str, TableRecipe] = {}
    windows: list[float] = []
    label_measures: list[Measure] = []

    @classmethod
    def in_origin(cls, origin: dict[str, Any]) -> LinkedRecipe | None:
        return cls.model_validate(origin["linked"]) if "linked" in origin else None
