"""Matching each domain's features to the training nodes' mean and deviation, at prediction time."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.features import FeatureReader
from inl_scale.graph.moments import column_moments
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.ops.sparse import dense

FEWEST_NODES = 30  # a smaller domain's moments are too noisy to correct by


def _domain_of_each_node(store: Store, tier: int) -> np.ndarray:
    """A domain is a known `env`, or else a tier and split."""
    count = store.manifest.tier_sizes[tier]
    if store.domains is not None:
        return np.unique(store.domains[:count], return_inverse=True)[1]
    own_tier = np.searchsorted(store.manifest.tier_sizes, np.arange(count), side="right")
    split = np.zeros(count, np.int64)
    if len(store.test_sets) > 1:  # with one, late context nodes belong to its graph, and the tier says it all
        split = np.where(own_tier > 0, store.split_numbers[:count] + 1, 0)
    return np.unique(np.stack([own_tier, split]), axis=1, return_inverse=True)[1].ravel()


def _input_moments(store: Store, schema: Schema, nodes: np.ndarray, tier: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of the standardised inputs, in which a missing value is 0."""
    columns = schema.columns_in(store)
    moments = column_moments(store.features, nodes, tier)
    scaling = schema.scaling
    present_share = np.where(columns >= 0, moments.count[columns] / len(nodes), 0)
    mean = ((moments.mean + store.manifest.features.offsets())[columns] - scaling.center) / scaling.scale
    deviation = moments.deviation[columns] / scaling.scale
    variance = present_share * deviation**2 + present_share * (1 - present_share) * mean**2
    return present_share * mean, np.sqrt(variance)


class DomainStandardiser:
    """Stands in for a view's feature reader. It reads the features of the nodes being scored, never their labels."""

    def __init__(self, reader: FeatureReader, store: Store, schema: Schema, tier: int) -> None:
        self.reader = reader
        store = schema.source(store)
        domain = _domain_of_each_node(store, tier)
        gain = np.ones((domain.max() + 1, schema.width))
        offset = np.zeros_like(gain)
        for index in np.flatnonzero(np.bincount(domain) >= FEWEST_NODES):
            mean, deviation = _input_moments(store, schema, np.flatnonzero(domain == index), tier)
            np.divide(schema.scaling.deviation, deviation, out=gain[index], where=deviation > 1e-6)
            offset[index] = schema.scaling.mean - gain[index] * mean
        device = reader.columns.device
        self.domain = torch.as_tensor(domain, device=device)
        self.gain = torch.as_tensor(gain, dtype=reader.dtype, device=device)
        self.offset = torch.as_tensor(offset, dtype=reader.dtype, device=device)

    def __call__(self, nodes: Tensor) -> Tensor:
        domain = self.domain[nodes]
        x = dense(self.reader(nodes, bounded=False))
        return self.reader.scaler.bound(torch.addcmul(self.offset[domain], self.gain[domain], x))
