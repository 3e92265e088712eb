"""What a loader samples from, and a PyG `Data` as one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader.utils import index_select
from torch_geometric.sampler import SamplerOutput

from inl_scale.loader.plan import MicroBatch, Step
from inl_scale.loader.samplers import Adjacency, CompiledSampler, Sampler
from inl_scale.ops.blocks import Blocks
from inl_scale.ops.kernels import compiled
from inl_scale.ops.sparse import as_array
from inl_scale.utils.errors import InputError

Sample = Callable[[Tensor, int], SamplerOutput]  # from seeds and a key
_NUMPY_HAS = (torch.float16, torch.float32, torch.float64, torch.int8, torch.int32, torch.int64, torch.bool)


def sampled_by(sampler: Sampler, seeds: Tensor, key: int) -> SamplerOutput:
    nodes, source, target, entries, nodes_per_hop, edges_per_hop, ego_graph = sampler(seeds, key)
    return SamplerOutput(nodes, source, target, entries, ego_graph, nodes_per_hop, edges_per_hop)


def edge_index_of(out: SamplerOutput) -> Tensor:
    """Return `edge_index`, with no copy where the targets follow the sources in memory."""
    count = len(out.row)
    is_one_array = out.row._base is not None and out.row._base is out.col._base
    if is_one_array and out.col.storage_offset() - out.row.storage_offset() == count and out.row.is_contiguous():
        return out.row.as_strided((2, count), (count, 1))
    return torch.stack([out.row, out.col])


class Source:
    """A graph, and the way from a sample of it to a batch. A sample's `edge` holds positions in `graph.indices`."""

    graph: Adjacency
    data: Data  # what PyG's own code may read of it
    waits = False  # for a device or for other hosts, so that sampling ahead on a thread pays
    is_thread_safe = True
    has_fixed_shapes = False  # a step then has one batch, which `stacked` gives
    holds_test_nodes = False  # so whole-graph statistics keep to the edges into the input nodes
    window_rows = 0  # with some, the rows of so many sampled nodes are read ahead at once, by `hold`

    def hold(self, is_wanted: np.ndarray | None) -> None:
        raise NotImplementedError

    def sampler(self, num_neighbors: Sequence[int]) -> Sample:
        return partial(sampled_by, CompiledSampler(self.graph, num_neighbors))

    def batch(self, out: SamplerOutput) -> Data:
        raise NotImplementedError

    def blocks(self, batch: Data, nodes: Tensor) -> Any:
        """Return a batch as the kernels read it. `nodes` are its nodes in `graph`, which `n_id` need not be."""
        raise NotImplementedError

    def labels_of(self, nodes: Tensor) -> Tensor:
        raise NotImplementedError

    def known_environments(self) -> Tensor | None:
        """Return every node's `env`, if the data has one."""
        return None

    def weights(self, entries: Tensor) -> Tensor:
        return torch.ones(len(entries))

    def stacked(self, share: list[MicroBatch], step: Step) -> Data:
        raise NotImplementedError

    def costs(self, step: Step, num_neighbors: int) -> list[int] | None:
        """Estimate each micro-batch's cost by its seeds' sampled edges. Return None if the degrees are on a device."""
        if self.has_fixed_shapes or not self.graph.degree.is_cpu:
            return None
        degrees = [as_array(self.graph.degree)[micro.seeds] for micro in step]
        return [int((1 + (each if num_neighbors < 0 else each.clip(max=num_neighbors))).sum()) for each in degrees]


@dataclass
class ToBlocks:
    """A loader's transform that gives each batch its `blocks`: the edges of each layer, trimmed for the kernels."""

    source: Source

    def __call__(self, batch: Data) -> Data:
        batch.blocks = self.source.blocks(batch, batch.n_id)
        return batch


@compiled
def _counting_order(target: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    cursor = indptr[:-1].copy()
    order = np.empty(len(target), np.int64)
    for edge in range(len(target)):
        order[cursor[target[edge]]] = edge
        cursor[target[edge]] += 1
    return order


class EdgesByTarget:
    """An `edge_index` sorted by target. Every edge stays as it is, repeats and self-loops too."""

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        source, target = edge_index.as_subclass(Tensor).cpu().long()
        if len(source) and not 0 <= edge_index.min() <= edge_index.max() < num_nodes:
            raise InputError(f"edge_index names nodes outside 0 to {num_nodes - 1}: correct it, or set num_nodes")
        self.degree = target.bincount(minlength=num_nodes).int()
        self.indptr = torch.nn.functional.pad(self.degree.cumsum(0), (1, 0))
        self.order = None  # each entry's column in `edge_index`, unless it was sorted already
        indices = source.numpy().astype(np.int32)  # NumPy asks for huge pages, which make random reads far cheaper
        if (target[1:] < target[:-1]).any():
            order = _counting_order(as_array(target), as_array(self.indptr))
            indices = indices[order]
            self.order = torch.from_numpy(order)
        self.indices = torch.from_numpy(indices)


def _take(value: Any, index: Tensor, dim: int) -> Any:
    """NumPy takes rows far faster than torch does."""
    is_plain = type(value) is Tensor and value.layout == torch.strided and not value.requires_grad
    if is_plain and value.is_cpu and value.is_contiguous() and value.dtype in _NUMPY_HAS:
        return torch.from_numpy(value.numpy().take(index.numpy(), axis=dim))
    return index_select(value, index.to(value.device) if isinstance(value, Tensor) else index, dim)


class DataSource(Source):
    """A source whose batches have every attribute of `data`, as those of PyG's loader do."""

    graph: EdgesByTarget
    holds_test_nodes = True

    def __init__(self, data: Data) -> None:
        if "edge_index" not in data:
            raise InputError("the data has no edge_index: keep it, with ToSparseTensor(remove_edge_index=False)")
        self.data = data
        self.graph = EdgesByTarget(data.edge_index, data.num_nodes)

    def batch(self, out: SamplerOutput) -> Data:
        data = self.data
        e_id = out.edge if self.graph.order is None else _take(self.graph.order, out.edge, 0)
        batch = copy.copy(data)
        for name, value in data.items():
            if name == "edge_index":
                batch.edge_index = edge_index_of(out).to(value.device)
            elif name == "num_nodes":
                batch.num_nodes = len(out.node)
            elif name == "adj_t":
                del batch.adj_t
            elif (is_of_nodes := data.is_node_attr(name)) or data.is_edge_attr(name):
                dim = data.__cat_dim__(name, value) if isinstance(value, Tensor | np.ndarray) else 0
                batch[name] = _take(value, out.node if is_of_nodes else e_id, dim)
        if "n_id" not in data:
            batch.n_id = out.node
        if "e_id" not in data:
            batch.e_id = e_id
        return batch

    def blocks(self, batch: Data, nodes: Tensor) -> Blocks:
        x = batch.x.to_dense()
        x = x.nan_to_num() if x.dtype == torch.float64 else x.float().nan_to_num()
        degree = self.graph.degree[nodes].to(batch.edge_index.device, x.dtype)
        blocks = Blocks.of(batch, nodes, x, degree, degree)
        blocks.edited = True  # a user's edges may repeat
        return blocks.to(x.device)  # PyG's multi-GPU recipe moves only the features and the labels

    def labels_of(self, nodes: Tensor) -> Tensor:
        if "y" not in self.data:
            raise InputError("the data has no labels: set data.y")
        return torch.as_tensor(self.data.y)[nodes]

    def known_environments(self) -> Tensor | None:
        return torch.as_tensor(self.data.env) if "env" in self.data else None
