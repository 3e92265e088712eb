"""The graph that is visible at one tier, as tensors over the mapped store or on a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.edge_columns import scaled
from inl_scale.graph.features import FeatureReader
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.stored_features import ShardedRows
from inl_scale.ops.collectives import Group
from inl_scale.ops.paging import read_ahead
from inl_scale.ops.sparse import Rows, expand_ranges

CPU = torch.device("cpu")
CHUNK_EDGES = 1 << 20
CHUNK_NODES = 1 << 13
SMALLER_ON_A_CPU = 4  # so that a chunk's rows stay in the cache


class View:
    """Nodes 0 to `num_nodes`, each with the first `degree` entries of its row. It holds no label."""

    is_paged = False  # its store exceeds memory

    def __init__(self, store: Store, schema: Schema, tier: int, dtype: torch.dtype, device: torch.device = CPU):
        self.schema = schema
        self.tier = tier
        self.dtype = dtype
        self.device = device
        self.num_nodes = store.manifest.tier_sizes[tier]
        entries = int(store.adjacency.indptr[self.num_nodes])
        self._load = load = partial(store.on, device)

        self.indptr = load(store.adjacency.indptr)[: self.num_nodes + 1]
        self.indices = load(store.adjacency.indices)[:entries]
        self.degree = load(store.adjacency.degree[tier, : self.num_nodes])
        self._weight: Tensor | None = None
        self._total_weight: Tensor | None = None
        adjacency = store.adjacency
        if schema.weighted and adjacency.weight is not None and adjacency.weighted_degree is not None:
            self._weight = load(adjacency.weight)[:entries]
            self._total_weight = load(adjacency.weighted_degree[tier, : self.num_nodes])
        self.reader = FeatureReader(store, schema, tier, dtype, device)
        self.is_paged = self.reader.is_paged
        self.features: Callable[[Tensor], Rows] = self.reader
        self.extension = store.extension
        self.stored = store.without_labels()

    @property
    def weighted(self) -> bool:
        return self._weight is not None

    @cached_property
    def num_entries(self) -> int:
        return sum(int(part.sum()) for part in self.degree.split(1 << 22))  # a sum makes a copy in int64

    @cached_property
    def free_positions(self) -> Tensor:
        """-1 for each node. Whoever numbers some nodes in it puts that back: it is far quicker than a hash map."""
        return torch.full((self.num_nodes,), -1, dtype=torch.int32, device=self.device)

    def weighted_degree_of(self, nodes: Tensor) -> Tensor:
        if self._total_weight is None:
            return self.degree.index_select(0, nodes).to(self.dtype)
        return (self._total_weight.index_select(0, nodes) / self.schema.weight_scale).to(self.dtype)

    @cached_property
    def weighted_degree(self) -> Tensor:
        return self.weighted_degree_of(self.all_nodes())

    def all_nodes(self) -> Tensor:
        return torch.arange(self.num_nodes, device=self.device)

    def weights(self, entries: Tensor) -> Tensor:
        if self._weight is None:
            return torch.ones(len(entries), dtype=self.dtype, device=self.device)
        return self._weight.index_select(0, entries).to(self.dtype) / self.schema.weight_scale

    def own_weights(self, entries: Tensor) -> Tensor:
        """Edge weights, not rescaled for sampling."""
        return self.weights(entries)

    @cached_property
    def _edge_readers(self) -> list[Callable[[Tensor], Tensor]]:
        """The readers of the edges' numbers and kinds, made on first use since most models read neither."""
        edges = self.schema.edges
        assert edges
        manifest = self.stored.manifest
        readers = []
        if columns := edges.columns_among(manifest.edge_attr, self.stored.name):
            numbers = self._load(self.stored.arrays["edge_attr"])
            order = torch.tensor(columns, device=self.device)
            table = edges.table(self.dtype, self.device)
            readers.append(lambda entries: scaled(numbers.index_select(0, entries)[:, order], table))
        if bits := edges.kind_bits(manifest.edge_kinds, self.stored.name):
            kinds = self._load(self.stored.arrays["edge_kinds"])
            masks = torch.tensor(bits, dtype=torch.long, device=self.device)
            readers.append(lambda entries: (kinds.index_select(0, entries)[:, None] & masks != 0).to(self.dtype))
        return readers

    def edge_attr(self, entries: Tensor) -> Tensor:
        return torch.cat([read(entries) for read in self._edge_readers], dim=1)

    def in_store(self, nodes: Tensor) -> tuple[View, np.ndarray]:
        """Return the view of the whole store that this one is cut from, and the numbers of `nodes` there."""
        return self, nodes.cpu().numpy()

    def taken(self, nodes: Tensor, most: int) -> Tensor:
        """Return how many edges into each node `incoming` gives."""
        return self.degree[nodes] if most < 0 else self.degree[nodes].clamp(max=most)

    def sample_scale(self, nodes: Tensor, most: int) -> Tensor:
        """Return the degree divided by the sampled degree."""
        return self.degree[nodes].to(self.dtype) / self.taken(nodes, most)

    def incoming(self, nodes: Tensor, most: int = -1) -> tuple[Tensor, Tensor, Tensor]:
        """Return each visible edge into `nodes`: its target's position among them, its source, and its entry.

        With `most`, a longer row gives that many at even steps. Rows are in hashed order, so that is a fair sample.
        """
        starts = self.indptr[nodes]
        taken = self.taken(nodes, most)
        if self.is_paged:
            read_ahead(self.indices.numpy(), starts.numpy(), 32)
        target, entries = expand_ranges(starts, taken)
        if most > 0:
            turn = entries - starts[target]
            entries = starts[target] + (2 * turn + 1) * self.degree[nodes][target] // (2 * taken[target])
        return target, self.indices.index_select(0, entries).long(), entries

    def chunks(self, nodes: Tensor) -> Iterator[Tensor]:
        """`nodes` in pieces with a bounded number of nodes and of edges. One hub may exceed the bound."""
        most = max(1, CHUNK_EDGES // SMALLER_ON_A_CPU) if self.device.type == "cpu" else CHUNK_EDGES
        cost = (self.degree[nodes].long() + CHUNK_EDGES // CHUNK_NODES).cumsum(0) // most
        return iter(nodes.split(torch.unique_consecutive(cost, return_counts=True)[1].tolist()) if len(nodes) else ())


def home_for(store: Store, group: Group, resident: bool | None, node_bytes: int) -> torch.device:
    """Return the GPU if the graph and `node_bytes` a node leave room there for a step, and otherwise the CPU."""
    device = group.device
    if device.type == "cpu" or resident is False or store.extension or isinstance(store.features.dense, ShardedRows):
        return CPU
    needed = store.size + node_bytes * store.num_nodes
    return device if resident or needed < 0.5 * group.gpu_memory else CPU
