"""A checkpoint: everything that a run needs to go on as if it had never stopped."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inl_scale.config import Config
from inl_scale.errors import InputError
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.tensor_file import pack, unpack
from inl_scale.models.predictor import Architecture
from inl_scale.settings import flag
from inl_scale.training.gating import Gating
from inl_scale.training.selection import Best

CHECKPOINT_FORMAT = 2
_BEST = "best_model_file."
_VALID_WEIGHT = "valid_weight"


@dataclass
class Position:
    """How far a run has come. None of it depends on the number of workers."""

    epoch: int = 1  # the one under way, or next
    step: int = 0  # steps done in it
    total_steps: int = 0
    line: dict[str, Any] = field(default_factory=dict)  # its figures so far
    losses: dict[str, list[float]] = field(default_factory=dict)  # and each candidate's loss and penalty
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Snapshot:
    tensors: dict[str, Tensor]
    position: Position
    bests: dict[str, Best]  # by candidate
    gating: Gating
    settings: dict[str, Any]
    trained_on: str
    schema: Schema | None

    def to_bytes(self) -> bytes:
        files = {
            _BEST + name: torch.from_numpy(np.frombuffer(best.model, np.uint8).copy())
            for name, best in self.bests.items()
        }
        if self.gating.valid_weight is not None:
            files[_VALID_WEIGHT] = torch.from_numpy(self.gating.valid_weight)
        record = {
            "position": asdict(self.position),
            "bests": {name: asdict(best) | {"model": None} for name, best in self.bests.items()},
            "gated": [(name, each.model_dump()) for name, each in self.gating.architectures.items()],
            "findings": self.gating.findings,
            "settings": self.settings,
            "trained_on": self.trained_on,
            "schema": self.schema and self.schema.model_dump(),
        }
        return pack(self.tensors | files, record, CHECKPOINT_FORMAT)

    @classmethod
    def from_bytes(cls, payload: bytes, where: object = "the checkpoint") -> Snapshot:
        tensors, record = unpack(payload, CHECKPOINT_FORMAT, where, "delete it to resume from the one before")
        bests = {
            name: Best(**best | {"model": tensors.pop(_BEST + name).numpy().tobytes()})
            for name, best in record["bests"].items()
        }
        weight = tensors.pop(_VALID_WEIGHT).numpy() if _VALID_WEIGHT in tensors else None
        gating = Gating({name: Architecture(**each) for name, each in record["gated"]}, weight, record["findings"])
        schema = Schema.model_validate(record["schema"]) if "schema" in record else None
        return cls(
            tensors, Position(**record["position"]), bests, gating, record["settings"], record["trained_on"], schema
        )

    def check_continues(self, config: Config, store: Store, where: object) -> None:
        if not store.has_fingerprint(self.trained_on):
            raise InputError(f"{where} was trained on other data: resume on that store, or choose a new --out")
        check_same_settings(self.settings, config, where)


def check_same_settings(saved: dict[str, Any], config: Config, where: object) -> None:
    for name, value in config.identity().items():
        if saved.get(name, value) != value:
            raise InputError(
                f"{where} was started with {flag(name)} {saved[name]}, not {value}: "
                "resume with the same settings, or choose a new --out"
            )
