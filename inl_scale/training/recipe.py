"""The user's own `optimizer`, `scheduler` and `loss`."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from inl_scale.config.run import Config
from inl_scale.utils.errors import InputError
from inl_scale.utils.registry import recipe_part


class Optimization:
    """An optimiser, Adam by default, and any schedule of its rate."""

    def __init__(self, groups: Iterable[dict[str, Any]], config: Config) -> None:
        self.is_users = bool(config.optimizer or config.scheduler)
        if build := recipe_part("optimizer", config.optimizer):
            self.optimizer = build([group for group in groups if group["params"]])
        else:
            self.optimizer = torch.optim.Adam(groups, fused=True)
        if not isinstance(self.optimizer, torch.optim.Optimizer):
            raise InputError("--optimizer must return a torch optimiser, as `lambda groups: AdamW(groups)` does")
        schedule = recipe_part("scheduler", config.scheduler)
        self.scheduler = schedule(self.optimizer) if schedule else None
        if schedule and not hasattr(self.scheduler, "step"):
            raise InputError("--scheduler must return a scheduler, as `lambda optimizer: StepLR(optimizer, 10)` does")

    def end_epoch(self, score: float | None) -> None:
        if not isinstance(self.scheduler, ReduceLROnPlateau | None):
            self.scheduler.step()
        elif self.scheduler and score is not None:
            self.scheduler.step(score)

    def to_bytes(self) -> Tensor:
        """A user's may keep anything, so torch's own format holds it. It is read back with no code run."""
        buffer = io.BytesIO()
        torch.save([each.state_dict() for each in filter(None, (self.optimizer, self.scheduler))], buffer)
        return torch.from_numpy(np.frombuffer(buffer.getvalue(), np.uint8).copy())

    def restore(self, saved: Tensor) -> None:
        states = torch.load(io.BytesIO(saved.numpy().tobytes()), "cpu", weights_only=True)
        for owner, state in zip(filter(None, (self.optimizer, self.scheduler)), states):
            owner.load_state_dict(state)
