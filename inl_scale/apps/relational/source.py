"""Linked tables as a loader's source. A batch's nodes are its seeds alone, and its blocks are their trees."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.sampler import SamplerOutput

from inl_scale.apps.relational.pairs import FreshNegatives
from inl_scale.apps.relational.trees import TreeReader, Trees
from inl_scale.graph.store import Store
from inl_scale.loader.sources import Sample
from inl_scale.loader.views import ViewSource


class TreeSource(ViewSource):
    def __init__(self, reader: TreeReader, store: Store, training: np.ndarray) -> None:
        """The links among the `training` nodes get fresh negatives."""
        super().__init__(reader.view, reader.device)
        self.reader = reader
        if reader.tables.info.predicts_links:
            reader.negatives = FreshNegatives(store, training)

    def sampler(self, num_neighbors: Sequence[int]) -> Sample:
        return lambda seeds, key: SamplerOutput(
            seeds, None, None, None, metadata=self.reader.sample(seeds.numpy(), key)
        )

    def batch(self, out: SamplerOutput) -> Data:
        return Data(n_id=out.node, sampled_trees=out.metadata[-1])

    def blocks(self, batch: Data, nodes: Tensor) -> Trees:
        return self.reader.trees(nodes, batch.sampled_trees)
