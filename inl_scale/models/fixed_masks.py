"""Masks that are fitted before training and then held."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from inl_scale.invariance.fixed_edges import SIMILARITY_BINS
from inl_scale.invariance.masks import FeatureMask
from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.models.masks import EdgeMask
from inl_scale.ops.layers import Fold
from inl_scale.ops.sparse import Pattern, Rows, sddmm

SHARPNESS = 3  # a wrong edge costs more than a right one brings, so a doubtful one is worth less than its chance


class FixedFeatureMask(FeatureMask):
    """Scales each feature by a fixed factor, then projects out a few directions."""

    gate: Tensor
    directions: Tensor

    def __init__(self, features: int, directions: int) -> None:
        super().__init__()
        self.register_buffer("gate", torch.ones(features))
        self.register_buffer("directions", torch.zeros(features, directions))

    def invariance(self) -> Tensor:
        return self.gate * (1 - self.directions.square().sum(dim=1)).clamp(min=0)

    def forward(self, weight: Tensor) -> Tensor:
        return self.gate[:, None] * (weight - self.directions @ (self.directions.T @ weight))

    def masked(self, x: Tensor) -> Tensor:
        gated = x * self.gate
        return gated - gated @ self.directions @ self.directions.T

    def scales(self) -> Tensor:
        return self.gate

    def projected(self, weight: Tensor) -> Tensor | None:
        return weight - self.directions @ (self.directions.T @ weight) if self.directions.shape[1] else None


class _Directions(Backbone):
    """Groups of linear readings of the features, each group scaled to length 1."""

    reader: Tensor
    center: Tensor

    def __init__(self, features: int, widths: tuple[int, ...]) -> None:
        super().__init__(Shape(features=features, hidden=sum(widths), layers=0))
        self.widths = list(widths)
        self.register_buffer("reader", torch.zeros(features, sum(widths)))
        self.register_buffer("center", torch.zeros(sum(widths)))

    def start(self, x: Rows, fold: Fold) -> State:
        groups = (x @ self.reader - self.center).split(self.widths, dim=1)
        return (torch.cat([nn.functional.normalize(group) for group in groups], dim=1),)


class SimilarityMask(EdgeMask):
    """Each group's cosine gives log-odds that an edge is real, tabled at even steps from -1 to 1. They add up."""

    network: _Directions
    log_odds: Tensor

    def __init__(self, features: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.network = _Directions(features, widths)
        self.output = nn.Identity()
        self.summariser = None
        self.register_buffer("log_odds", torch.zeros(len(widths), SIMILARITY_BINS))

    def products(self, pattern: Pattern, own: Tensor, z: Tensor) -> Tensor:
        # Zeroing the targets' other columns spares a copy of z, which may have a row for every node of the graph.
        groups = torch.block_diag(*(own.new_ones(1, width) for width in self.network.widths))
        return torch.stack([sddmm(pattern, own * columns, z) for columns in groups])

    def weigh(self, products: Tensor) -> Tensor:
        place = ((products + 1) / 2 * (SIMILARITY_BINS - 1)).nan_to_num().clamp(0, SIMILARITY_BINS - 1)
        below = place.long().clamp(max=SIMILARITY_BINS - 2)
        log_odds = self.log_odds.gather(1, below).lerp(self.log_odds.gather(1, below + 1), place - below)
        return log_odds.sum(dim=0).sigmoid() ** SHARPNESS
