"""The loss of each training node. It holds no other node's label."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.sampling.batch import Batch


class NodeLoss:
    """Cross-entropy, or for a multi-label task the mean binary cross-entropy over a node's known labels."""

    def __init__(
        self, store: Store, schema: Schema, nodes: np.ndarray, balanced: bool, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.nodes = torch.as_tensor(nodes, device=device)
        self.y = torch.as_tensor(schema.labels(store, nodes), device=device)
        self.shares = torch.tensor(schema.class_shares, dtype=dtype, device=device) if balanced else None

    def positions(self, batch: Batch) -> Tensor:
        """The seeds' positions among the training nodes."""
        return torch.searchsorted(self.nodes, batch.nodes[: batch.num_seeds])

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        y = self.y[self.positions(batch)]
        if y.ndim == 1:
            weight = None if self.shares is None else 1 / (len(self.shares) * self.shares)
            return functional.cross_entropy(logits, y, weight, reduction="none")
        known, yes = (y >= 0).to(logits.dtype), (y == 1).to(logits.dtype)
        weight = known / known.sum(dim=1, keepdim=True)
        if self.shares is not None:
            weight = weight / (2 * torch.where(y == 1, self.shares, 1 - self.shares).clamp(min=1e-12))
        return (weight * (functional.softplus(logits, threshold=40) - yes * logits)).sum(dim=1)
