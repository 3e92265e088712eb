"""The edges' own features as a model reads them: matched by name, and scaled as numeric node columns are."""

from __future__ import annotations

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from inl_scale.graph.scaling import FURTHEST
from inl_scale.graph.store import Store
from inl_scale.utils.errors import InputError

MOST_FITTED_CELLS = 1 << 22


class EdgeColumns(BaseModel):
    """The edges' features, read as clip((value - center) / scale, lower, upper), and 0 if missing."""

    names: list[str]
    center: list[float]
    scale: list[float]
    lower: list[float]
    upper: list[float]
    kinds: list[str] = []  # after the numbers come two 0/1 columns for each: along the edge's direction, and against it

    @property
    def width(self) -> int:
        return len(self.names) + 2 * len(self.kinds)

    def kind_bits(self, stored: list[str], where: str) -> list[int]:
        """Return the mask of each kind column in a store's `edge_kinds`, or 0 for a kind that the store lacks."""
        if self.kinds and not stored:
            column = self.kinds[0].partition("=")[0]
            raise InputError(f"{where} lacks the edge column '{column}' that the model was trained on: add it")
        return [(name in stored) and 1 << (2 * stored.index(name) + side) for name in self.kinds for side in (0, 1)]

    def columns_among(self, stored: list[str], where: str) -> list[int]:
        for name in self.names:
            if name not in stored:
                raise InputError(f"{where} lacks the edge feature '{name}' that the model was trained on: add it")
        return [stored.index(name) for name in self.names]

    def table(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.tensor([self.center, self.scale, self.lower, self.upper], dtype=dtype, device=device)


def scaled(values: Tensor, table: Tensor) -> Tensor:
    center, scale, lower, upper = table
    return ((values.to(table.dtype) - center) / scale).nan_to_num(nan=0.0).clamp(lower, upper)


def fit_edge_columns(store: Store, tier: int) -> EdgeColumns | None:
    """Fit the scaling on the edges that a tier sees, or on an even sample of them."""
    adjacency = store.adjacency
    kinds = store.manifest.edge_kinds
    if adjacency.edge_attr is None:
        return EdgeColumns(names=[], center=[], scale=[], lower=[], upper=[], kinds=kinds) if kinds else None
    width = adjacency.edge_attr.shape[1]
    degree = adjacency.degree[tier, : store.manifest.tier_sizes[tier]]
    ends = degree.cumsum(dtype=np.int64)
    ranks = np.arange(0, ends[-1], 1 + ends[-1] * width // MOST_FITTED_CELLS)
    rows = np.searchsorted(ends, ranks, side="right")
    sample = adjacency.edge_attr[adjacency.indptr[rows] + ranks - (ends - degree)[rows]]
    values = np.ma.masked_invalid(np.vstack([sample, np.full(width, np.nan)]).astype(np.float64))
    center = values.mean(axis=0).filled(0)
    deviation = values.std(axis=0).filled(0)
    scale = np.where(deviation > 0, deviation, 1)
    standardised = (values - center) / scale
    reach = FURTHEST * (deviation > 0)
    return EdgeColumns(
        names=store.manifest.edge_attr,
        kinds=kinds,
        center=center.tolist(),
        scale=scale.tolist(),
        lower=np.minimum(standardised.min(axis=0).filled(0), -reach).tolist(),
        upper=np.maximum(standardised.max(axis=0).filled(0), reach).tolist(),
    )
