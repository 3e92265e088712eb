"""The loss of each training node. It holds no other node's label."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from inl_scale.ops.blocks import Blocks
from inl_scale.tasks.task import Task


class NodeLoss:
    def __init__(
        self,
        task: Task,
        nodes: np.ndarray,
        targets: np.ndarray,
        balanced: bool,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self.nodes = torch.as_tensor(nodes, device=device)
        self.y = torch.as_tensor(targets, device=device)
        self.task = task
        self.weights = torch.tensor(self.task.class_weights(), dtype=dtype, device=device) if balanced else None

    def positions(self, batch: Blocks) -> Tensor:
        """The seeds' positions among the training nodes."""
        return torch.searchsorted(self.nodes, batch.n_id[: batch.batch_size])

    def targets_of(self, seeds: Tensor) -> Tensor:
        """Any other node gets some training node's."""
        return self.y[torch.searchsorted(self.nodes, seeds).clamp(max=len(self.nodes) - 1)]

    def __call__(self, logits: Tensor, batch: Blocks) -> Tensor:
        return self.task.loss(logits, self.y[self.positions(batch)], self.weights)
