"""The model file, which holds all that prediction needs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from inl_scale.checking.profile import Profile
from inl_scale.errors import InputError
from inl_scale.graph.schema import Schema
from inl_scale.inference.tensor_file import misfit, pack, prefixed, section, unpack
from inl_scale.models.blend import AnyModel, Blend, Member
from inl_scale.models.linked_module import new_predictor
from inl_scale.models.predictor import Architecture, Predictor
from inl_scale.models.tabular import TABULAR_MODELS, TabularModel

MODEL_FORMAT = 3
MODEL_FILE = "model.safetensors"
_ENVIRONMENTS = "training_environments"
_FIX = "copy it again, or restore it from a checkpoint with `inl-scale train --resume`"


def _taken_apart(model: AnyModel) -> tuple[dict[str, Tensor], dict[str, Any]]:
    record: dict[str, Any] = {"schema": model.schema.model_dump()}
    if isinstance(model, Predictor):
        return model.state_dict(), {"architecture": model.architecture.model_dump()} | record
    if isinstance(model, TabularModel):
        return model.tensors(), {"tabular": model.kind, "reads_labels": model.reads_labels} | record
    tensors: dict[str, Tensor] = {}
    record["members"] = []
    for number, member in enumerate(model.members):
        own_tensors, own_record = _taken_apart(member.model)
        tensors |= prefixed(own_tensors, f"{number}.")
        own_record |= {"name": member.name, "attached": member.attached, "apart": member.apart}
        if member.retrained is not None:  # its record is the member's own
            tensors |= prefixed(_taken_apart(member.retrained)[0], f"retrained.{number}.")
        record["members"].append(own_record)
    return tensors, record


def _single(tensors: dict[str, Tensor], record: dict[str, Any]) -> Predictor | TabularModel:
    schema = Schema.model_validate(record["schema"])
    if "tabular" in record:
        return TABULAR_MODELS[record["tabular"]].restored(schema, record, tensors)
    with torch.random.fork_rng(devices=[]):
        predictor = new_predictor(Architecture(**record["architecture"]), schema)
    if name := misfit(tensors, predictor.state_dict()):
        raise InputError(
            f"the saved weights do not fit this network, as at '{name}': pass --model or --plugins as in training"
        )
    predictor.load_state_dict(tensors)
    return predictor.eval()


def _put_together(tensors: dict[str, Tensor], record: dict[str, Any]) -> AnyModel:
    if "members" not in record:
        return _single(tensors, record)
    members = []
    for number, own in enumerate(record["members"]):
        member = Member(own["name"], _single(section(tensors, f"{number}."), own), own["attached"], own["apart"])
        if retrained := section(tensors, f"retrained.{number}."):
            member.retrained = _single(retrained, own)
            member.retrained.schema = member.model.schema
        members.append(member)
    return Blend(Schema.model_validate(record["schema"]), members)


@dataclass
class SavedModel:
    model: AnyModel
    transductive: bool
    standardize_domains: bool
    trained_on: str  # the store's fingerprint
    environments: Tensor | None  # of that store's labelled training nodes
    eval_fanout: tuple[int, ...] = ()
    profile: Profile | None = None

    def to_bytes(self) -> bytes:
        tensors, record = _taken_apart(self.model)
        record |= {
            "transductive": self.transductive,
            "standardize_domains": self.standardize_domains,
            "trained_on": self.trained_on,
            "eval_fanout": self.eval_fanout,
            "profile": self.profile and self.profile.model_dump(),
        }
        extra = {} if self.environments is None else {_ENVIRONMENTS: self.environments}
        return pack(tensors | extra, record, MODEL_FORMAT)

    @classmethod
    def from_bytes(cls, payload: bytes, where: object = "the model") -> SavedModel:
        tensors, record = unpack(payload, MODEL_FORMAT, where, _FIX)
        environments = tensors.pop(_ENVIRONMENTS, None)
        model = _put_together(tensors, record)
        return cls(
            model=model,
            transductive=record["transductive"],
            standardize_domains=record["standardize_domains"],
            trained_on=record["trained_on"],
            environments=environments,
            eval_fanout=tuple(record.get("eval_fanout", ())),
            profile=Profile.model_validate(record["profile"]) if record.get("profile") else None,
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
    """It needs none of the plugins that the model itself may."""
    path = model_file(run)
    _, record = unpack(path.read_bytes(), MODEL_FORMAT, path, _FIX)
    return Schema.model_validate(record["schema"])
