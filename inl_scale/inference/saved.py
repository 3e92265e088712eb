"""The model file, which holds all that prediction needs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from inl_scale.errors import InputError
from inl_scale.graph.schema import Schema
from inl_scale.inference.tensor_file import pack, unpack
from inl_scale.models.predictor import Architecture, Predictor

MODEL_FORMAT = 2
MODEL_FILE = "model.safetensors"
_ENVIRONMENTS = "training_environments"
_FIX = "copy it again, or restore it from a checkpoint with `inl-scale train --resume`"


@dataclass
class SavedModel:
    predictor: Predictor
    transductive: bool
    standardize_domains: bool
    trained_on: str  # the store's fingerprint
    environments: Tensor | None  # of that store's labelled training nodes

    def to_bytes(self) -> bytes:
        record = {
            "architecture": self.predictor.architecture.model_dump(),
            "schema": self.predictor.schema.model_dump(),
            "transductive": self.transductive,
            "standardize_domains": self.standardize_domains,
            "trained_on": self.trained_on,
        }
        extra = {} if self.environments is None else {_ENVIRONMENTS: self.environments}
        return pack(self.predictor.state_dict() | extra, record, MODEL_FORMAT)

    @classmethod
    def from_bytes(cls, payload: bytes, where: object = "the model") -> SavedModel:
        tensors, record = unpack(payload, MODEL_FORMAT, where, _FIX)
        with torch.random.fork_rng(devices=[]):
            predictor = Predictor(Architecture(**record["architecture"]), Schema.model_validate(record["schema"]))
        environments = tensors.pop(_ENVIRONMENTS, None)
        predictor.load_state_dict(tensors)
        return cls(
            predictor.eval(), record["transductive"], record["standardize_domains"], record["trained_on"], environments
        )

    @classmethod
    def load(cls, run: str | Path) -> SavedModel:
        path = model_file(run)
        return cls.from_bytes(path.read_bytes(), path)


def model_file(run: str | Path) -> Path:
    path = Path(run) if Path(run).is_file() else Path(run) / MODEL_FILE
    if not path.is_file():
        raise InputError(f"no model at {path}: give the --out folder of `inl-scale train`")
    return path


def load_schema(run: str | Path) -> Schema:
    """It needs none of the plugins that the model itself may."""
    path = model_file(run)
    _, record = unpack(path.read_bytes(), MODEL_FORMAT, path, _FIX)
    return Schema.model_validate(record["schema"])
