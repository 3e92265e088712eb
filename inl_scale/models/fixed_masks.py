"""Masks that are fitted before training and then held, as `inl-plus` does."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from inl_scale.graph.features import Rows
from inl_scale.models.backbone import Backbone, Fold, Shape, State
from inl_scale.models.masks import EdgeMask, FeatureMask

SIMILARITY_BINS = 101


class FixedFeatureMask(FeatureMask):
    """Scales each feature by its gate, then projects out a few directions."""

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


class _VariantFeatures(Backbone):
    reader: Tensor
    center: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.register_buffer("reader", torch.zeros(shape.features, shape.hidden))
        self.register_buffer("center", torch.zeros(shape.hidden))

    def start(self, x: Rows, fold: Fold) -> State:
        return (nn.functional.normalize(x @ self.reader - self.center),)


class SimilarityMask(EdgeMask):
    """An edge's weight is a function of the cosine of its ends' variant features, given at even steps from -1 to 1."""

    weights: Tensor

    def __init__(self, features: int, variant_features: int) -> None:
        super().__init__()
        self.network = _VariantFeatures(Shape(features=features, hidden=variant_features, layers=0))
        self.output, self.summariser = nn.Identity(), None
        self.register_buffer("weights", torch.ones(SIMILARITY_BINS))

    def weigh(self, products: Tensor) -> Tensor:
        place = ((products + 1) / 2 * (SIMILARITY_BINS - 1)).nan_to_num().clamp(0, SIMILARITY_BINS - 1)
        below = place.long().clamp(max=SIMILARITY_BINS - 2)
        return self.weights.index_select(0, below).lerp(self.weights.index_select(0, below + 1), place - below)
