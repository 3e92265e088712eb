"""The memory-mapped graph store: raw arrays, and a manifest that describes and fingerprints them."""

from __future__ import annotations

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ValidationError

from inl_scale.errors import InputError, check_format
from inl_scale.files import displaced

STORE_FORMAT = 1
MANIFEST = "store.json"
IDS = "ids.arrow"
TRAIN, VALID = "train", "valid"

# number: standardised, and may be missing; flag: 0 or 1, for one category; raw: used as it is.
FeatureKind = Literal["number", "flag", "raw"]


class Feature(BaseModel):
    name: str
    kind: FeatureKind = "raw"
    column: str = ""  # the table column that it came from, if any


class ArrayInfo(BaseModel):
    dtype: str
    shape: tuple[int, ...]


class FileInfo(BaseModel):
    size: int
    sha256: str


class Manifest(BaseModel):
    format: int = STORE_FORMAT
    tier_sizes: list[int]  # nodes visible at each tier; nodes are numbered in tier order
    splits: dict[str, int]  # name -> the tier at which it is scored
    features: list[Feature]
    classes: list[str]
    multilabel: bool
    domains: list[str]
    directed: bool
    metric: str | None
    positive: str | None
    dropped: dict[str, int]
    origin: dict[str, Any]
    arrays: dict[str, ArrayInfo]
    files: dict[str, FileInfo]


def describe_file(path: Path) -> FileInfo:
    with path.open("rb") as file:
        return FileInfo(size=path.stat().st_size, sha256=hashlib.file_digest(file, "sha256").hexdigest())


def parse_manifest(text: bytes, where: object) -> Manifest:
    try:
        check_format(json.loads(text)["format"], STORE_FORMAT, where)
        return Manifest.model_validate_json(text)
    except (json.JSONDecodeError, UnicodeDecodeError, ValidationError, KeyError, TypeError):
        raise InputError(f"{where}/{MANIFEST} is damaged: import the data again") from None


def has_label(y: np.ndarray) -> np.ndarray:
    return (y.max(axis=1, initial=-1) if y.ndim == 2 else y) >= 0


def is_store(path: Path) -> bool:
    return (path / MANIFEST).is_file() or (not path.exists() and (displaced(path) / MANIFEST).is_file())


class Store:
    """A read-only graph. Opening one reads the manifest and checks file sizes, nothing more."""

    uri: str | None = None  # where it was copied from, if anywhere

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        if not is_store(self.path):
            raise InputError(f"no graph store at {path}: make one with `inl-scale import` or `inl-scale generate`")
        if not self.path.exists():  # an import was killed between its two renames
            self.path = displaced(self.path)
        text = (self.path / MANIFEST).read_bytes()
        self.manifest = parse_manifest(text, path)
        self.fingerprint = hashlib.sha256(text).hexdigest()
        for name, info in self.manifest.files.items():
            file = self.path / name
            if not file.is_file() or file.stat().st_size != info.size:
                raise InputError(f"{file} is missing or truncated: copy the store again, or import it again")
        # Mapped now, so that a later import over this path cannot mix two graphs.
        self._arrays = {name: self._map(name, info) for name, info in self.manifest.arrays.items()}
        self._ids = pa.memory_map(str(self.path / IDS))

    def _map(self, name: str, info: ArrayInfo) -> np.ndarray:
        if 0 in info.shape:
            return np.empty(info.shape, info.dtype)
        return np.asarray(np.memmap(self.path / f"{name}.bin", info.dtype, "r", shape=info.shape))

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    @property
    def num_nodes(self) -> int:
        return self.manifest.tier_sizes[-1]

    @property
    def last_tier(self) -> int:
        return len(self.manifest.tier_sizes) - 1

    @property
    def test_sets(self) -> list[str]:
        return [name for name in self.manifest.splits if name not in (TRAIN, VALID)]

    @cached_property
    def ids(self) -> pa.ChunkedArray:
        """The user's own id of each node."""
        return pa.ipc.open_file(self._ids).read_all()["id"]

    def members(self, split: str) -> np.ndarray:
        if split not in self.manifest.splits:
            return np.empty(0, np.int64)
        return np.flatnonzero(self["split"] == list(self.manifest.splits).index(split))

    def labelled(self, split: str) -> np.ndarray:
        """The nodes of a split that have a label: those trained on, or scored."""
        return np.intersect1d(self.members(split), self._with_labels, assume_unique=True)

    @cached_property
    def _with_labels(self) -> np.ndarray:
        return np.flatnonzero(has_label(self["y"]))

    def tier_of(self, split: str, transductive: bool = False) -> int:
        return self.last_tier if transductive else self.manifest.splits.get(split, 0)
