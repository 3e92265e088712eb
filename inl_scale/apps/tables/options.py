"""How to read a user's tables."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import Literal, Self

from pydantic import field_validator, model_validator

from inl_scale.config.base import Names, setting
from inl_scale.config.schema import ReadingSettings
from inl_scale.config.tasks import TaskChoice

TABLE_NAMES = ("nodes", "edges", "features")


class TableOptions(ReadingSettings):
    nodes: Path | None = setting(None, "node table: CSV, TSV, gzip, Parquet, or a folder of parts (default: the ends)")
    edges: Path = setting(..., "edge table, or a headerless edge list")
    features: Path | None = setting(None, ".npy or sparse .npz matrix with a row for each row of the node table")
    id: str = setting("id", "column of node ids; any column may be given by its number")
    label: Names = setting((), "label column, or several 0/1 columns (default: label, or label_*)")
    unlabelled: Names = setting((), "labels that mean unlabelled, such as -1 or unknown")
    split: str | None = setting(None, "column of train, valid or a test set's name (default: split)")
    env: str | None = setting(None, "column of known domains (default: env)")
    ignore: Names = setting((), "columns that are not features")
    categorical: Names = setting(
        (), "columns to read as categories, though they look like numbers; in the edge table, as kinds of edge"
    )
    numeric: Names = setting((), "columns to read as numbers, though they look like ids or row numbers")
    text: Names = setting((), "columns to read as free text")
    max_categories: int = setting(
        1000, "read this many of a column's commonest categories, or 100 times more list items", ge=1
    )

    source: str | None = setting(None, "column of edge sources (default: source)")
    target: str | None = setting(None, "column of edge targets (default: target)")
    weight: str | None = setting(None, "column of edge weights (default: weight)")
    unknown_ends: Literal["refuse", "add", "drop"] = setting(
        "refuse", "for an end that the node table lacks: add it as an unlabelled node, or drop its edge"
    )

    split_by: str | None = setting(None, "column whose values state the shift, with --train, --valid and --test")
    train: Names = setting((), "values or inclusive ranges of --split-by, such as ..2011 or north,south")
    valid: Names = setting((), "values or ranges, such as 2012..2014")
    test: Names = setting((), "one test set for each value or range (default: all other nodes)")
    edge_time: str | None = setting(None, "edge column in the units of --split-by; hides later edges")
    seed: int = setting(0, "seed of the split by hashed ids, when no other is given", ge=0)

    delimiter: str | None = setting(None, "one character, or 'tab' (default: from the header)")
    decimal: Literal[".", ","] | None = setting(None, "decimal mark (default: from the numbers)")
    skip_rows: int = setting(0, "lines above the header of the node table", ge=0)
    encoding: str = setting("utf-8", "text encoding, such as cp1252 or utf-16")

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = "\t" if value in ("tab", "\\t") else value
        if value is not None and (len(value) != 1 or not value.isascii()):
            raise ValueError("give one character, or 'tab'")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            return codecs.lookup(value).name
        except LookupError:
            raise ValueError("not an encoding that Python knows: try utf-8, cp1252 or utf-16") from None

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if not self.split_by and (self.train or self.valid or self.test or self.edge_time):
            raise ValueError("--train, --valid, --test and --edge-time need --split-by COLUMN")
        if self.split_by and self.split:
            raise ValueError("give either --split or --split-by, not both")
        return self

    def paths(self) -> list[Path]:
        return [path for name in TABLE_NAMES if isinstance(path := getattr(self, name), Path)]


class LinkedOptions(TaskChoice):
    tables: Path = setting(..., "YAML file that describes the tables, their links and the task")
