"""A checkpoint: everything that a run needs to go on as if it had never stopped."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inl_scale.config.base import flag
from inl_scale.config.run import Config
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.invariance.detector import LinearAssignment
from inl_scale.methods.shortcuts import Proposal
from inl_scale.models.predictor import MASK_FIELDS, Architecture
from inl_scale.training.loop import Trainer
from inl_scale.training.progress import Position
from inl_scale.training.validation import Best
from inl_scale.utils import compat
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError
from inl_scale.utils.tensor_file import misfit, pack, prefixed, section, unpack

_BEST = "best_model_file."
_PROPOSAL = "proposal."
MASK_FIELDS |= {"has_words", "knots", "reach", "categories"}


def masks_of(architecture: Architecture) -> dict[str, Any]:
    """Return the fields of an architecture that the settings and the data do not give."""
    return architecture.model_dump(include=MASK_FIELDS)


@dataclass
class Snapshot:
    tensors: dict[str, Tensor]
    position: Position
    bests: dict[str, Best]  # by model, as are `masks`
    masks: dict[str, dict[str, Any]]
    proposal: Proposal | None
    settings: dict[str, Any]
    trained_on: str
    schema: Schema | None
    format: int = compat.FORMAT

    @property
    def environments(self) -> Tensor:
        return self.tensors[f"{next(iter(self.bests))}.source.table"]

    def to_bytes(self) -> bytes:
        arrays = {_BEST + name: np.frombuffer(best.model, np.uint8).copy() for name, best in self.bests.items()}
        if proposal := self.proposal:
            own = {"table": proposal.table, "valid_weight": proposal.valid_weight}
            own |= vars(proposal.assignment) if proposal.assignment else {}
            arrays |= {_PROPOSAL + name: each for name, each in own.items() if each is not None}
        record = {
            "position": vars(self.position),
            "bests": {name: vars(best) | {"model": None} for name, best in self.bests.items()},
            "masks": self.masks,
            "findings": self.proposal and self.proposal.findings,
            "settings": self.settings,
            "trained_on": self.trained_on,
            "schema": self.schema and self.schema.model_dump(),
        }
        return pack(
            self.tensors | {name: torch.from_numpy(each) for name, each in arrays.items()}, record, compat.FORMAT
        )

    @classmethod
    def from_bytes(cls, payload: bytes, where: object = "the checkpoint") -> Snapshot:
        tensors, record = unpack(payload, compat.FORMAT, where, "resume from the one before")
        tensors, record = compat.upgraded_checkpoint(tensors, record)
        bests = {
            name: Best(**best | {"model": tensors.pop(_BEST + name).numpy().tobytes()})
            for name, best in record["bests"].items()
        }
        proposal = None
        if record["findings"] is not None:
            own = {name: each.numpy() for name, each in section(tensors, _PROPOSAL).items()}
            assignment = LinearAssignment(own["reader"], own["bias"]) if "reader" in own else None
            proposal = Proposal({}, {}, own.get("table"), own.get("valid_weight"), assignment, record["findings"])
        schema = Schema.model_validate(record["schema"]) if "schema" in record else None
        position = Position(**record["position"])
        return cls(
            tensors,
            position,
            bests,
            record["masks"],
            proposal,
            record["settings"],
            record["trained_on"],
            schema,
            record["format"],
        )

    def state_of(self, model: str, fresh: dict[str, Tensor]) -> dict[str, Tensor]:
        return compat.upgraded_state(section(self.tensors, f"{model}."), fresh, self.format)

    def check_continues(self, config: Config, store: Store, where: object) -> None:
        check_same_data(store, self.trained_on, where)
        check_same_settings(self.settings, config, where)


def check_same_data(store: Store, trained_on: str, where: object) -> None:
    """Refuse other data, unless the importer says that today's rules gave the same tables another fingerprint."""
    if store.has_fingerprint(trained_on):
        return
    if not store.manifest.origin.get("is_for_an_older_run"):
        raise InputError(f"{where} was trained on other data: resume on that store, or choose a new --out")
    notice(f"{where} began under an earlier release. It goes on with {store.name} as this release reads it.")


def check_same_settings(saved: dict[str, Any], config: Config, where: object) -> None:
    saved = compat.upgraded_settings(saved)
    for name, value in config.identity().items():
        earlier = saved.get(name, value)  # an earlier release may not have had the setting
        if earlier != value:
            raise InputError(
                f"{where} was started with {flag(name)} {earlier}, not {value}: "
                "resume with the same settings, or choose a new --out"
            )


def _modules(trainer: Trainer) -> dict[str, torch.nn.Module]:
    found = {
        "model.": trainer.model,
        "source.": trainer.source,
        "objective.": trainer.objective,
        "average.": trainer.average.mean,
    }
    return {prefix: module for prefix, module in found.items() if module is not None}


def _optimizers(trainer: Trainer) -> dict[str, torch.optim.Optimizer]:
    ours = None if trainer.optimization.is_users else trainer.optimizer
    found = {"model_optimizer.": ours, "source_optimizer.": trainer.source.optimizer}
    return {prefix: optimizer for prefix, optimizer in found.items() if optimizer is not None}


def state_of(trainer: Trainer) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for prefix, module in _modules(trainer).items():
        tensors |= prefixed(module.state_dict(), prefix)
    for prefix, optimizer in _optimizers(trainer).items():
        for index, moments in optimizer.state_dict()["state"].items():
            tensors |= prefixed(moments, f"{prefix}{index}.")
    if trainer.optimization.is_users:
        tensors["optimization"] = trainer.optimization.to_bytes()
    return tensors


def restore(trainer: Trainer, tensors: dict[str, Tensor]) -> None:
    for prefix, module in _modules(trainer).items():
        saved = section(tensors, prefix)
        if name := misfit(saved, module.state_dict()):
            raise InputError(
                f"the checkpoint is of another network, as at '{name}': pass --model or --plugins as before"
            )
        module.load_state_dict(saved)
    for prefix, optimizer in _optimizers(trainer).items():
        own = section(tensors, prefix)
        indices = {name.split(".")[0] for name in own}
        state = {int(index): section(own, f"{index}.") for index in indices}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    if trainer.optimization.is_users:
        trainer.optimization.restore(tensors["optimization"])
