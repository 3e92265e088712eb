"""What is sent to each worker of a training run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from inl_scale.config.run import Config
from inl_scale.config.training import Budget
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.inference.saved import SavedModel
from inl_scale.methods.table import METHODS
from inl_scale.ops.collectives import Group
from inl_scale.ops.cuda_settings import repeatable, tf32_products
from inl_scale.ops.layers import numpy_products
from inl_scale.training.checkpoint import Snapshot
from inl_scale.training.events import Channel
from inl_scale.training.fit import Fit
from inl_scale.training.models import new_models, resumed_models


@contextmanager
def training_conditions(config: Config, group: Group) -> Iterator[None]:
    with (
        tf32_products() if config.precision == "tf32" else nullcontext(),
        repeatable(group.device) if config.deterministic else nullcontext(),
        torch.random.fork_rng([group.device] if group.device.type == "cuda" else []),
        torch.enable_grad(),
        numpy_products(),
    ):
        yield


@dataclass
class TrainingJob:
    """`config` is resolved."""

    schema: Schema
    config: Config
    checkpoint: bytes | None = None
    budget: Budget = field(default_factory=Budget)
    earlier: bytes | None = None  # the model to start from

    def __call__(self, store: Store, group: Group, channel: Channel) -> dict[str, Any]:
        with training_conditions(self.config, group):
            return self._run(store, group, channel)

    def _run(self, store: Store, group: Group, channel: Channel) -> dict[str, Any]:
        if fitter := METHODS[self.config.method].fitter:
            return fitter.fit(store, self.schema, self.config, group, channel, self.budget)
        checkpoint = channel.restart_point() or self.checkpoint
        snapshot = Snapshot.from_bytes(checkpoint) if checkpoint else None
        if snapshot:
            models = resumed_models(store, self.schema, self.config, group, snapshot)
        else:
            earlier = SavedModel.from_bytes(self.earlier).model if self.earlier else None
            models = new_models(store, self.schema, self.config, group, earlier)
        fit = Fit(models, store, channel, self.budget)
        if snapshot:
            fit.resume(snapshot)
        fit.run()
        return fit.result()
