"""The learned masks that split a graph into its invariant and variant parts (Li et al., 2023, Eq. 2 and 3)."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from inl_scale.errors import InputError
from inl_scale.invariance.messages import masked_messages, message_layers


class FeatureMask(nn.Module):
    """M^X: one weight for each feature, shared by all nodes. Calling it folds it into a first layer's weights."""

    def invariance(self) -> Tensor:
        raise NotImplementedError

    def forward(self, weight: Tensor) -> Tensor:
        return self.invariance()[:, None] * weight

    def masked(self, x: Tensor) -> Tensor:
        return x * self.invariance()


class SoftFeatureMask(FeatureMask):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(features))

    def invariance(self) -> Tensor:
        return self.logits.sigmoid()


def edge_mask_output(hidden: int) -> nn.Linear:
    """The last layer before z, small enough that no edge starts in the sigmoid's flat tails."""
    layer = nn.Linear(hidden, hidden, bias=False)
    nn.init.normal_(layer.weight, std=1 / hidden)
    return layer


class Masked(nn.Module):
    """Any PyG model, run on the invariant part of its graph: model(M^X x, edges weighed by M^A).

    M^X is one weight for each feature. M^A is sigmoid(z_u . z_v), where z is an MLP of a node's own features,
    so that an edge has the same weight in every batch.
    """

    def __init__(self, model: nn.Module, in_channels: int, hidden_channels: int = 32) -> None:
        super().__init__()
        if not message_layers(model):
            raise InputError(f"{type(model).__name__} has no MessagePassing layer, so no edge mask can reach it")
        self.model = model
        self.features = SoftFeatureMask(in_channels)
        self.edges = nn.Sequential(
            nn.Linear(in_channels, hidden_channels), nn.ReLU(), edge_mask_output(hidden_channels)
        )

    def feature_mask(self) -> Tensor:
        """M^X, from 0 to 1 for each feature."""
        return self.features.invariance()

    def edge_mask(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """M^A, from 0 to 1 for each edge."""
        z = self.edges(x)
        return (z.index_select(0, edge_index[0]) * z.index_select(0, edge_index[1])).sum(dim=1).sigmoid()

    def forward(self, x: Tensor, edge_index: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        with masked_messages(self.model, lambda edges: self.edge_mask(x, edges)):
            return self.model(self.features.masked(x), edge_index, *args, **kwargs)
