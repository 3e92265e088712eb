"""The graph that is visible at one tier, as tensors over the mapped store or on a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.features import FeatureReader, Rows
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.ops.memory import shared_tensor
from inl_scale.ops.sparse import expand_ranges

CPU = torch.device("cpu")
CHUNK_EDGES = 1 << 20
CHUNK_NODES = 1 << 13


class View:
    """Nodes 0 to `num_nodes`, each with the first `degree` entries of its row. It holds no label."""

    def __init__(self, store: Store, schema: Schema, tier: int, dtype: torch.dtype, device: torch.device = CPU):
        self.schema = schema
        self.tier = tier
        self.dtype = dtype
        self.device = device
        self.num_nodes = store.manifest.tier_sizes[tier]
        entries = store.adjacency.indptr[self.num_nodes]

        def load(array: np.ndarray) -> Tensor:
            return shared_tensor(array).to(device)

        self.indptr = load(store.adjacency.indptr[: self.num_nodes + 1])
        self.indices = load(store.adjacency.indices[:entries])
        self.degree = load(store.adjacency.degree[tier, : self.num_nodes])
        self._weight = None
        self.weighted_degree = self.degree.to(dtype)
        adjacency = store.adjacency
        if schema.weighted and adjacency.weight is not None and adjacency.weighted_degree is not None:
            self._weight = load(adjacency.weight[:entries])
            total_weight = load(adjacency.weighted_degree[tier, : self.num_nodes])
            self.weighted_degree = (total_weight / schema.weight_scale).to(dtype)
        self.num_entries = int(self.degree.sum())
        self.reader = FeatureReader(store, schema, tier, dtype, device)
        self.features: Callable[[Tensor], Rows] = self.reader

    @property
    def weighted(self) -> bool:
        return self._weight is not None

    def all_nodes(self) -> Tensor:
        return torch.arange(self.num_nodes, device=self.device)

    def weights(self, entries: Tensor) -> Tensor:
        if self._weight is None:
            return torch.ones(len(entries), dtype=self.dtype, device=self.device)
        return self._weight.index_select(0, entries).to(self.dtype) / self.schema.weight_scale

    def incoming(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Every visible edge into `nodes`: its target's position among them, its source, and its entry."""
        target, entries = expand_ranges(self.indptr[nodes], self.degree[nodes])
        return target, self.indices.index_select(0, entries).long(), entries

    def chunks(self, nodes: Tensor) -> Iterator[Tensor]:
        """`nodes` in pieces with a bounded number of nodes and of edges. One hub may exceed the bound."""
        cost = (self.degree[nodes].long() + CHUNK_EDGES // CHUNK_NODES).cumsum(0) // CHUNK_EDGES
        return iter(nodes.split(torch.unique_consecutive(cost, return_counts=True)[1].tolist()) if len(nodes) else ())

    def draw_edges(self, count: int, random: np.random.Generator, into: Tensor | None = None) -> tuple[Tensor, ...]:
        """Visible edges, or those `into` some nodes, drawn uniformly with replacement: targets, sources, entries."""
        degree = self.degree if into is None else self.degree[into]
        ends = degree.cumsum(0)
        ranks = torch.as_tensor(random.integers(int(ends[-1]), size=count), device=self.device)
        place = torch.searchsorted(ends, ranks, right=True)
        target = place if into is None else into[place]
        entries = self.indptr[target] + ranks - (ends[place] - degree[place])
        return target, self.indices[entries].long(), entries


def home_for(store: Store, device: torch.device, resident: bool | None, node_bytes: int) -> torch.device:
    """Where the graph should live: on the GPU if two views and `node_bytes` a node fit in most of it."""
    if device.type == "cpu" or resident is False:
        return CPU
    needed = 2 * sum(file.size for file in store.manifest.files.values()) + node_bytes * store.num_nodes
    return device if resident or needed < 0.6 * torch.cuda.get_device_properties(device).total_memory else CPU
