"""A trainer's tensors, as a checkpoint holds them."""

from __future__ import annotations

import torch
from torch import Tensor

from inl_scale.errors import InputError
from inl_scale.inference.tensor_file import misfit, prefixed, section
from inl_scale.training.loop import Trainer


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
