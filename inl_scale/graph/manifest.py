"""`store.json`, which describes a store's files and identifies its contents."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, StringConstraints

from inl_scale.config.base import added
from inl_scale.graph.feature_names import Features
from inl_scale.graph.kinds import ManifestExtension
from inl_scale.utils.compat import FORMAT, ReadingRules
from inl_scale.utils.errors import InputError, check_format
from inl_scale.utils.files import BLANK_CHECKSUM, is_intact, sealed

MANIFEST = "store.json"
IDS = "ids.arrow"
TRAIN = "train"
VALID = "valid"

FileName = Annotated[str, StringConstraints(pattern=r"^[\w-]+\.\w+$")]


class ArrayInfo(BaseModel):
    dtype: str
    shape: tuple[int, ...]

    def mapped(self, file: Path) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        return np.asarray(np.memmap(file, self.dtype, "r", shape=self.shape))


class FileInfo(BaseModel):
    size: int
    sha256: str


class ColumnReport(BaseModel):
    """What became of a column of the user's tables, and the flag that changes that."""

    table: str
    column: str
    became: str
    change: str = ""


class ImportReport(BaseModel):
    """What an import has to tell. None of it decides the graph, so none of it is in the fingerprint."""

    columns: list[ColumnReport] = []
    warnings: list[str] = []
    dropped: dict[str, int] = {}  # rows of the edge table, by the reason
    split: Literal["stated", "invented", "absent"] = "stated"  # where it is absent, all nodes are the test set
    added_nodes: int = 0  # ends of edges that the node table lacks; theirs are the last rows
    digest: str = ""  # of the input tables, whatever they were read for
    sources: list[str] = []  # the input tables, each by its absolute path and by its path from the store


class Manifest(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: int = FORMAT
    checksum: str = BLANK_CHECKSUM  # of this file
    fingerprint: str = ""  # of the graph
    tier_sizes: list[int]  # nodes visible at each tier; nodes are numbered in tier order
    splits: dict[str, int]  # name -> the tier at which it is scored
    features: Features
    classes: list[str]
    multilabel: bool
    domains: list[str]
    directed: bool
    metric: str | None
    positive: str | None
    dropped: dict[str, int]
    origin: dict[str, Any]  # how the tables were read, so that later ones are read alike
    arrays: dict[str, ArrayInfo]
    files: dict[FileName, FileInfo]
    extension: ManifestExtension = None
    edge_attr: list[str] = added([])  # the names of the edges' features
    edge_kinds: list[str] = added([])  # as column=value
    report: ImportReport = ImportReport()

    @property
    def rules(self) -> ReadingRules:
        return ReadingRules.of(self.format)

    def to_bytes(self) -> bytes:
        contents = self.model_dump_json(exclude={"checksum", "fingerprint", "report"})
        fingerprint = hashlib.sha256(contents.encode()).hexdigest()
        finished = self.model_copy(update={"checksum": BLANK_CHECKSUM, "fingerprint": fingerprint})
        return sealed(finished.model_dump_json().encode())

    @classmethod
    def from_bytes(cls, text: bytes, where: object) -> Manifest:
        damaged = InputError(f"{where}/{MANIFEST} is damaged: copy the store again, or import it again")
        try:
            record = json.loads(text)
            check_format(record["format"], FORMAT, where)
            manifest = cls.model_validate(record)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise damaged from None
        if manifest.format == 1 and "checksum" not in record:
            manifest.fingerprint = hashlib.sha256(text).hexdigest()
        elif not is_intact(text, manifest.checksum):
            raise damaged
        return manifest

    def without_dense_features(self) -> Manifest:
        arrays = {name: info for name, info in self.arrays.items() if name != "x"}
        files = {name: info for name, info in self.files.items() if name != "x.bin"}
        return self.model_copy(update={"arrays": arrays, "files": files})


def describe_file(path: Path) -> FileInfo:
    with path.open("rb") as file:
        return FileInfo(size=path.stat().st_size, sha256=hashlib.file_digest(file, "sha256").hexdigest())
