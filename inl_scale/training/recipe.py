"""The user's own `optimizer`, `scheduler` and `loss`."""

from __future__ import annotations

import inspect
import io
import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils._pytree import tree_map

from inl_scale.config.base import flag
from inl_scale.config.run import Config
from inl_scale.config.tasks import ERROR_METRICS
from inl_scale.utils.errors import InputError
from inl_scale.utils.registry import recipe_part

_NEEDS_A_CLOSURE = "--optimizer LBFGS needs a closure, and a step has one gradient: choose another"


def _plain(value: Any) -> Any:
    """A schedule that is written with NumPy leaves its numbers in the optimiser's state."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _check_own_rates(optimizer: torch.optim.Optimizer, config: Config) -> None:
    """Refuse rates that are given to the optimiser itself, since each group's own would override them."""
    declared = inspect.signature(type(optimizer).__init__).parameters
    for name in ("lr", "weight_decay"):
        given = optimizer.defaults.get(name)
        is_required = name in declared and declared[name].default is inspect.Parameter.empty
        if name not in declared or is_required or given in (declared[name].default, getattr(config, name)):
            continue
        if all(group[name] != given for group in optimizer.param_groups):
            raise InputError(
                f"--optimizer sets {name}={given}, which the parameter groups override: "
                f"drop it there, and pass {flag(name)} {given}"
            )


class Optimization:
    """An optimiser, Adam by default, and any schedule of its rate."""

    def __init__(self, groups: Iterable[dict[str, Any]], config: Config, metric: str) -> None:
        self.metric = metric
        self.is_users = bool(config.optimizer or config.scheduler)
        if (build := recipe_part("optimizer", config.optimizer)) is torch.optim.LBFGS:
            raise InputError(_NEEDS_A_CLOSURE)
        if build:
            self.optimizer = build([group for group in groups if group["params"]])
        else:
            self.optimizer = torch.optim.Adam(groups, fused=True)
        if not isinstance(self.optimizer, torch.optim.Optimizer):
            raise InputError("--optimizer must return a torch optimiser, as `lambda groups: AdamW(groups)` does")
        if isinstance(self.optimizer, torch.optim.LBFGS):
            raise InputError(_NEEDS_A_CLOSURE)
        if build:
            _check_own_rates(self.optimizer, config)
        schedule = recipe_part("scheduler", config.scheduler)
        self.scheduler = schedule(self.optimizer) if schedule else None
        if schedule and not hasattr(self.scheduler, "step"):
            raise InputError("--scheduler must return a scheduler, as `lambda optimizer: StepLR(optimizer, 10)` does")

    def end_epoch(self, score: float | None) -> None:
        if not isinstance(self.scheduler, ReduceLROnPlateau | None):
            self.scheduler.step()
        elif self.scheduler and score is not None:
            # Torch's default mode takes its figure for a loss, so a score that should rise is given as its shortfall.
            is_as_expected = (self.metric in ERROR_METRICS) == (self.scheduler.mode == "min")
            self.scheduler.step(score if is_as_expected else 1 - score)

    def to_bytes(self) -> Tensor:
        """A user's may keep anything, so torch's own format holds it. It is read back with no code run."""
        buffer = io.BytesIO()
        states = [each.state_dict() for each in filter(None, (self.optimizer, self.scheduler))]
        torch.save(tree_map(_plain, states), buffer)
        try:
            torch.load(io.BytesIO(buffer.getvalue()), "cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise InputError(
                "--optimizer or --scheduler keeps an object in its state_dict that no checkpoint could read back: "
                "keep numbers, lists and tensors there"
            ) from None
        return torch.from_numpy(np.frombuffer(buffer.getvalue(), np.uint8).copy())

    def restore(self, saved: Tensor) -> None:
        states = torch.load(io.BytesIO(saved.numpy().tobytes()), "cpu", weights_only=True)
        for owner, state in zip(filter(None, (self.optimizer, self.scheduler)), states):
            owner.load_state_dict(state)
