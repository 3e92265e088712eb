"""The model file, which holds all that prediction needs."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inl_scale.checking.profile import Profile
from inl_scale.compat import FORMAT
from inl_scale.errors import InputError
from inl_scale.graph.schema import Schema
from inl_scale.inference.tensor_file import misfit, pack, prefixed, section, unpack
from inl_scale.models.blend import AnyModel, Blend, Member
from inl_scale.models.linked_module import new_predictor
from inl_scale.models.predictor import Architecture, Predictor
from inl_scale.models.ranker import Ranker
from inl_scale.models.tabular import TABULAR_MODELS, TabularModel

MODEL_FILE = "model.safetensors"
_ENVIRONMENTS = "training_environments"
_RANKER = "ranker."
_FIX = "copy it again, or restore it from a checkpoint with `inl-scale train --resume`"


def _taken_apart(model: AnyModel) -> tuple[dict[str, Tensor], dict[str, Any]]:
    record: dict[str, Any] = {"schema": model.schema.model_dump()}
    if isinstance(model, Predictor):
        record |= {"architecture": model.architecture.model_dump(), "example_outputs": model.example_outputs()}
        return model.state_dict(), record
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
    expected = record.get("example_outputs")
    found = expected and predictor.example_outputs()
    if expected and found and not np.allclose(found, expected, rtol=0, atol=1e-3 * np.abs(expected).max()):
        raise InputError(
            "the saved weights fit this --model, but it computes something else with them than the trained "
            "network did: pass the model as it was in training"
        )
    return predictor.eval()


def _put_together(tensors: dict[str, Tensor], record: dict[str, Any]) -> AnyModel:
    if "members" not in record:
        return _single(tensors, record)
    members = []
    for number, own in enumerate(record["members"]):
        member = Member(own["name"], _single(section(tensors, f"{number}."), own), own["attached"], own["apart"])
        if retrained := section(tensors, f"retrained.{number}."):
            member.retrained = _single(retrained, own | {"example_outputs": None})
            member.retrained.schema = member.model.schema
        members.append(member)
    return Blend(Schema.model_validate(record["schema"]), members)


@dataclass
class SavedModel:
    model: AnyModel
    transductive: bool
    standardize_domains: bool  # only in models of formats 1 to 3
    trained_on: str  # the store's fingerprint
    environments: Tensor | None  # of that store's labelled training nodes
    eval_fanout: tuple[int, ...] = ()
    profile: Profile | None = None
    rankers: dict[str, Ranker] = field(default_factory=dict)  # of a model of links: for 'all' targets, and 'new' ones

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
        for name, ranker in self.rankers.items():
            extra[_RANKER + name] = torch.frombuffer(bytearray(ranker.text.encode()), dtype=torch.uint8)
            record.setdefault("rankers", {})[name] = ranker.features
        return pack(tensors | extra, record, FORMAT)

    @classmethod
    def from_bytes(cls, payload: bytes, where: object = "the model") -> SavedModel:
        tensors, record = unpack(payload, FORMAT, where, _FIX)
        environments = tensors.pop(_ENVIRONMENTS, None)
        rankers = {
            name: Ranker(features, tensors.pop(_RANKER + name).numpy().tobytes().decode())
            for name, features in record.get("rankers", {}).items()
        }
        model = _put_together(tensors, record)
        return cls(
            model=model,
            transductive=record["transductive"],
            standardize_domains=record["standardize_domains"],
            trained_on=record["trained_on"],
            environments=environments,
            eval_fanout=tuple(record.get("eval_fanout", ())),
            profile=Profile.model_validate(record["profile"]) if record.get("profile") else None,
            rankers=rankers,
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
    _, record = unpack(path.read_bytes(), FORMAT, path, _FIX)
    return Schema.model_validate(record["schema"])
