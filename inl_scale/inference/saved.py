"""The model file, which holds all that prediction needs."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from inl_scale.graph.schema import Schema
from inl_scale.inference.evidence import Contrasts
from inl_scale.inference.pair import ORDINARY, ROBUST, ModelPair
from inl_scale.invariance.detector import LinearAssignment
from inl_scale.models.building import predictor_from
from inl_scale.models.model import Model, Record
from inl_scale.utils import applications
from inl_scale.utils.compat import FORMAT
from inl_scale.utils.errors import InputError
from inl_scale.utils.tensor_file import pack, section, unpack

MODEL_FILE = "model.safetensors"
_ENVIRONMENTS = "training_environments"
_FIX = "copy it again, or restore it from a checkpoint with `inl-scale train --resume`"


def model_from(tensors: dict[str, Tensor], record: Record) -> Any:
    """Rebuild a `Model` of any kind from what its `to_record` gave."""
    if "pair" in record:
        ordinary, robust = (
            model_from(section(tensors, f"{name}."), record["pair"][name]) for name in (ORDINARY, ROBUST)
        )
        arrays = {name: each.numpy() for name, each in section(tensors, "assignment.").items()}
        assignment = LinearAssignment(**arrays) if arrays else None
        return ModelPair(ordinary, robust, Contrasts(**record["contrasts"]), assignment, record["robust_groups"])
    for key, entry in applications.MODEL_KINDS.items():
        if key in record:
            return applications.load(entry).from_record(tensors, record)
    return predictor_from(tensors, record)


@dataclass
class SavedModel:
    model: Model
    transductive: bool
    standardize_domains: bool  # only in models of formats 1 to 3
    trained_on: str  # the store's fingerprint
    environments: Tensor | None  # of that store's labelled training nodes
    eval_fanout: tuple[int, ...] = ()
    attachments: Record = field(default_factory=dict)  # JSON that applications add after the fit
    precision: str = "full"  # of one command's predictions; a run's own file never asks for less

    def to_bytes(self) -> bytes:
        tensors, record = self.model.to_record()
        record |= {
            "transductive": self.transductive,
            "standardize_domains": self.standardize_domains,
            "trained_on": self.trained_on,
            "eval_fanout": self.eval_fanout,
            "attachments": self.attachments,
            "precision": self.precision,
        }
        extra = {} if self.environments is None else {_ENVIRONMENTS: self.environments}
        return pack(tensors | extra, record, FORMAT)

    @classmethod
    def from_bytes(cls, payload: bytes, where: object = "the model") -> SavedModel:
        tensors, record = unpack(payload, FORMAT, where, _FIX)
        environments = tensors.pop(_ENVIRONMENTS, None)
        return cls(
            model=model_from(tensors, record),
            transductive=record["transductive"],
            standardize_domains=record["standardize_domains"],
            trained_on=record["trained_on"],
            environments=environments,
            eval_fanout=tuple(record.get("eval_fanout", ())),
            attachments=record["attachments"],
            precision=record.get("precision", "full"),
        )

    @classmethod
    def load(cls, run: str | Path) -> SavedModel:
        path = model_file(run)
        return cls.from_bytes(path.read_bytes(), path)


def model_file(run: str | Path) -> Path:
    path = Path(run) if Path(run).is_file() else Path(run) / MODEL_FILE
    if not path.is_file():
        raise InputError(f"no model at {path}: give the --out folder of `inl-scale train` or `auto`")
    return path


def load_schema(run: str | Path) -> Schema:
    """Read a model's schema, which needs none of the plugins that the model itself may."""
    path = model_file(run)
    _, record = unpack(path.read_bytes(), FORMAT, path, _FIX)
    return Schema.model_validate(record["schema"])
