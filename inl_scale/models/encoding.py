"""What the members of the default network share: how they read numbers, words and the kinds of edge."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from inl_scale.graph.schema import Schema
from inl_scale.invariance.masks import FeatureMask
from inl_scale.ops.layers import Fold, unmasked
from inl_scale.ops.sparse import Rows, dense, widened

MOST_DENSE = 256  # inputs that are read one by one; more are read as a bag of words
FURTHEST = 4.0  # deviations
FEW_CATEGORIES = 32  # of a column that is still read as numbers beside a bag of words
WORD_GAIN = 8.0  # the length of a typical bag of words, which then weighs as much as 64 standardised numbers
WEAKEST = 0.05  # correlation over an edge


def dense_inputs(schema: Schema, has_words: bool) -> np.ndarray:
    """Return the positions of the inputs that are read as numbers. The rest are the bag of words."""
    if not has_words:
        return np.arange(schema.width)
    groups = schema.features.groups
    is_dense = [group.kind == "number" or (group.kind == "flag" and len(group) <= FEW_CATEGORIES) for group in groups]
    return np.flatnonzero(np.repeat(is_dense, list(map(len, groups)))[schema.inputs])[:MOST_DENSE]


class Encoder(nn.Module):
    """Splits a node's inputs into dense numbers and a bag of words."""

    word_scales: Tensor  # of each input; 0 for the numbers
    picker: Tensor

    def __init__(self, schema: Schema, has_words: bool) -> None:
        super().__init__()
        self.has_words = has_words
        columns = dense_inputs(schema, has_words)
        self.numbers = len(columns)
        self.words = schema.width if has_words else 0
        picker = torch.zeros(schema.width, len(columns))
        picker[columns, torch.arange(len(columns))] = 1
        self.register_buffer("picker", picker, persistent=False)
        is_word = ~picker.any(dim=1)
        mean_squares = torch.tensor(schema.scaling.mean).square() + torch.tensor(schema.scaling.deviation).square()
        self.register_buffer("word_scales", WORD_GAIN * is_word / mean_squares[is_word].sum().clamp(min=1).sqrt())

    def read_numbers(self, x: Rows, fold: Fold) -> Tensor:
        projected = fold.projected(self.picker) if isinstance(fold, FeatureMask) else None
        if projected is None and not self.has_words:
            return dense(x)
        return widened(x @ (self.picker if projected is None else projected))

    def number_scales(self, fold: Fold) -> Tensor | None:
        """Return the feature mask's factors. They apply after standardising, which would otherwise undo them."""
        if fold is unmasked:
            return None
        scales = (
            fold.scales() if isinstance(fold, FeatureMask) else fold(self.picker.new_ones(len(self.picker), 1))[:, 0]
        )
        return scales @ self.picker if self.has_words else scales

    def read_words(self, x: Rows, weight: Tensor, fold: Fold) -> Tensor:
        return widened(x @ fold(self.word_scales[:, None] * weight))


class Aggregates(nn.Module):
    """Standardises a table of [nodes, hops, columns], and encodes it piecewise linearly (Gorishniy et al., 2022).

    There is a ramp for each quantile bin. A linear layer on the ramps can learn any curve, which is flat outside
    training's range.
    """

    center: Tensor
    inverse_scale: Tensor
    knots: Tensor
    slopes: Tensor

    def __init__(self, hops: int, columns: int, knots: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(hops, columns))
        self.register_buffer("inverse_scale", torch.ones(hops, columns))
        self.register_buffer("knots", torch.zeros(hops, columns, knots))
        self.register_buffer("slopes", torch.zeros(hops, columns, knots))

    def fit(self, table: Tensor) -> None:
        deviation = table.std(dim=0, correction=0)
        self.center.copy_(table.mean(dim=0))
        self.inverse_scale.copy_((deviation > 1e-6) / deviation.clamp(min=0.1))
        places = torch.linspace(0, len(table) - 1, self.knots.shape[-1] + 1).long()
        edges = table.sort(dim=0).values[places].movedim(0, -1)
        widths = edges.diff(dim=-1)
        self.knots.copy_(edges[..., :-1])
        self.slopes.copy_((widths > 1e-5) / widths.clamp(min=1e-5))

    def standardised(self, table: Tensor) -> Tensor:
        hops = table.shape[1]
        return ((table - self.center[:hops]) * self.inverse_scale[:hops]).clamp(-FURTHEST, FURTHEST)

    def ramps(self, table: Tensor) -> Tensor:
        return ((table[..., None] - self.knots) * self.slopes).clamp(0, 1) - 0.5 * (self.slopes > 0)


class Affinity(nn.Module):
    """A fixed weight for each edge, from the correlation r of its ends' labels that its features predict.

    The weight is r / (1 - r): about how many such edges a label carries over before it changes.
    """

    coefficients: Tensor

    def __init__(self, edge_features: int) -> None:
        super().__init__()
        self.register_buffer("coefficients", torch.zeros(edge_features + 1))

    def fit(self, edge_attr: Tensor, agreement: Tensor) -> None:
        """Ridge regression, which shrinks a rare kind of edge towards the mean."""
        mean = edge_attr.mean(dim=0)
        centred = edge_attr - mean
        gram = centred.T @ centred + 10 * torch.eye(len(mean))
        slope = torch.linalg.solve(gram, centred.T @ agreement)
        self.coefficients.copy_(torch.cat([slope, (agreement.mean() - mean @ slope)[None]]))

    def forward(self, edge_attr: Tensor) -> Tensor:
        coefficients = self.coefficients.to(edge_attr.device)
        correlation = ((edge_attr * coefficients[:-1]).sum(dim=1) + coefficients[-1]).clamp(WEAKEST, 1 - WEAKEST)
        return correlation / (1 - correlation) / WEAKEST
