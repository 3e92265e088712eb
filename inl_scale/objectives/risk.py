"""The loss of each training node. It holds no other node's label."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.sampling.batch import Batch


class NodeLoss:
    def __init__(
        self, store: Store, schema: Schema, nodes: np.ndarray, balanced: bool, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.nodes = torch.as_tensor(nodes, device=device)
        self.y = torch.as_tensor(schema.targets(store, nodes), device=device)
        self.task = schema.task
        self.weights = torch.tensor(self.task.class_weights(), dtype=dtype, device=device) if balanced else None

    def positions(self, batch: Batch) -> Tensor:
        """The seeds' positions among the training nodes."""
        return torch.searchsorted(self.nodes, batch.nodes[: batch.num_seeds])

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.task.loss(logits, self.y[self.positions(batch)], self.weights)
