"""A checkpoint: everything that a run needs to go on as if it had never stopped."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inl_scale import compat
from inl_scale.config import Config
from inl_scale.console import notice
from inl_scale.errors import InputError
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.tensor_file import pack, section, unpack
from inl_scale.methods.method import PLAIN, Candidate, Proposal
from inl_scale.models.predictor import Architecture
from inl_scale.registry import BUILT_IN
from inl_scale.settings import flag
from inl_scale.training.progress import Position
from inl_scale.training.validation import Best

_BEST = "best_model_file."
_VALID_WEIGHT = "valid_weight"


@dataclass
class Snapshot:
    tensors: dict[str, Tensor]
    position: Position
    bests: dict[str, Best]  # by candidate
    proposal: Proposal
    settings: dict[str, Any]
    trained_on: str
    schema: Schema | None
    inherited: Architecture | None = None  # of the model that the run started from
    format: int = compat.FORMAT

    @property
    def environments(self) -> Tensor:
        return self.tensors[f"{PLAIN}.source.table"]

    def to_bytes(self) -> bytes:
        files = {
            _BEST + name: torch.from_numpy(np.frombuffer(best.model, np.uint8).copy())
            for name, best in self.bests.items()
        }
        if self.proposal.valid_weight is not None:
            files[_VALID_WEIGHT] = torch.from_numpy(self.proposal.valid_weight)
        record = {
            "position": asdict(self.position),
            "bests": {name: asdict(best) | {"model": None} for name, best in self.bests.items()},
            "others": [(name, each.architecture.model_dump()) for name, each in self.proposal.others.items()],
            "findings": self.proposal.findings,
            "settings": self.settings,
            "trained_on": self.trained_on,
            "schema": self.schema and self.schema.model_dump(),
            "inherited": self.inherited and self.inherited.model_dump(),
        }
        return pack(self.tensors | files, record, compat.FORMAT)

    @classmethod
    def from_bytes(cls, payload: bytes, where: object = "the checkpoint") -> Snapshot:
        tensors, record = unpack(payload, compat.FORMAT, where, "delete it to resume from the one before")
        bests = {
            name: Best(**best | {"model": tensors.pop(_BEST + name).numpy().tobytes()})
            for name, best in record["bests"].items()
        }
        weight = tensors.pop(_VALID_WEIGHT).numpy() if _VALID_WEIGHT in tensors else None
        others = {name: Candidate(Architecture(**each)) for name, each in record["others"]}
        proposal = Proposal(others, weight, record["findings"])
        schema = Schema.model_validate(record["schema"]) if "schema" in record else None
        inherited = Architecture(**record["inherited"]) if record.get("inherited") else None
        return cls(
            tensors,
            Position(**record["position"]),
            bests,
            proposal,
            record["settings"],
            record["trained_on"],
            schema,
            inherited,
            record["format"],
        )

    def state_of(self, candidate: str, fresh: dict[str, Tensor]) -> dict[str, Tensor]:
        return compat.upgraded_state(section(self.tensors, f"{candidate}."), fresh, self.format)

    def check_continues(self, config: Config, store: Store, where: object) -> None:
        check_same_data(store, self.trained_on, where)
        check_same_settings(self.settings, config, where)


def check_same_data(store: Store, trained_on: str, where: object) -> None:
    """Linked tables are imported by today's rules of time, so an older run cannot know them by their fingerprint."""
    if store.has_fingerprint(trained_on):
        return
    if not store.manifest.origin.get("is_for_an_older_run"):
        raise InputError(f"{where} was trained on other data: resume on that store, or choose a new --out")
    notice(f"{where} began under an earlier release. It goes on with {store.name} as this release reads it.")


def as_begun(config: Config, saved: dict[str, Any]) -> Config:
    """What `config` leaves open, as the run has it: an earlier release may have fixed what is now chosen."""
    saved = compat.upgraded_settings(saved)
    left_open = [name for name in ("sampling", "penalty", "penalty_every") if getattr(config, name) in (None, "auto")]
    left_open += ["as_published"] * ("as_published" not in config.model_fields_set)
    return config.changed(**{name: saved[name] for name in left_open if saved[name] != getattr(config, name)})


def check_same_settings(saved: dict[str, Any], config: Config, where: object) -> None:
    saved = Config().identity() | compat.upgraded_settings(saved)
    for name, value in config.identity().items():
        earlier = saved[name]
        if earlier != value and f"{BUILT_IN}{earlier}" != value:
            raise InputError(
                f"{where} was started with {flag(name)} {earlier}, not {value}: "
                "resume with the same settings, or choose a new --out"
            )
