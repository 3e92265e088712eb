"""PyG's NeighborLoader with our sampler, which needs no compiled extension and shares batches out among ranks."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch
import torch_geometric.loader
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import NodeLoader
from torch_geometric.sampler import BaseSampler, NodeSamplerInput, SamplerOutput

from inl_scale.errors import InputError
from inl_scale.loader.by_target import EdgesByTarget
from inl_scale.loader.samplers import Adjacency, CompiledSampler, draw_edges
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import key_of, stream

# PyG's own sampler serves these, and needs pyg-lib or torch-sparse.
_ONLY_IN_PYG = ("replace", "disjoint", "time_attr", "weight_attr", "neighbor_sampler")
_NUMPY_HAS = (torch.float16, torch.float32, torch.float64, torch.int8, torch.int32, torch.int64, torch.bool)


class KeyedSampler(BaseSampler):
    """A sample follows from the seed, the epoch and the batch's nodes, so loader workers never repeat one."""

    edge_permutation = None

    def __init__(self, graph: Adjacency, fanout: Sequence[int], seed: int, epoch: Tensor, bidirectional: bool) -> None:
        self.graph = graph
        self.draw = CompiledSampler(graph, fanout)
        self.seed = seed
        self.epoch = epoch
        self.bidirectional = bidirectional

    def sample_from_nodes(self, index: NodeSamplerInput, **_: Any) -> SamplerOutput:
        seeds = index.node.long()
        sample = self.draw(seeds, key_of(self.seed, int(self.epoch), int(seeds.sum()), *seeds[:1].tolist()))
        edges = self.graph.edge_ids(sample.entries) if isinstance(self.graph, EdgesByTarget) else sample.entries
        out = SamplerOutput(sample.nodes, sample.source, sample.target, edges, metadata=(index.input_id, index.time))
        out.num_sampled_nodes = sample.nodes_per_hop
        out.num_sampled_edges = sample.edges_per_hop
        return out.to_bidirectional() if self.bidirectional else out

    def sample_from_edges(self, *_: Any, **__: Any) -> SamplerOutput:
        raise NotImplementedError("inl_scale samples around nodes")


class _Batches:
    """Positions among the input nodes. Every rank draws the same order, and keeps its share of each batch."""

    def __init__(self, batch_size: int, shuffle: bool, drop_last: bool, seed: int, group: Group) -> None:
        self.count = 0
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.seed = seed
        self.group = group
        self.epoch = torch.tensor(-1)

    def __len__(self) -> int:
        return self.count // self.batch_size if self.drop_last else -(-self.count // self.batch_size)

    def whole(self) -> Iterator[np.ndarray]:
        random = stream(self.seed, "order", int(self.epoch))
        order = random.permutation(self.count) if self.shuffle else np.arange(self.count)
        return (order[step * self.batch_size :][: self.batch_size] for step in range(len(self)))

    def share_of(self, batch: np.ndarray) -> list[int]:
        return np.array_split(batch, self.group.size)[self.group.rank].tolist()

    def __iter__(self) -> Iterator[list[int]]:
        return map(self.share_of, self.whole())


class NeighborLoader(torch_geometric.loader.NeighborLoader):
    """Takes PyG's arguments, and yields PyG's batches. `data` may also be a store's path, with a split's name.

    With `distributed`, `batch_size` counts all ranks, and each gets its share of every batch, which may be empty.
    The order and the samples follow `generator`, or else torch's global one, as it is when the loader is made.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        distributed: bool = False,
        **options: Any,
    ) -> None:
        self.group = Group.current(torch.device("cpu")) if distributed else Group()
        self.seed = self.group.share_object(int(torch.randint(2**62, (), generator=options.get("generator"))))
        self.batches = _Batches(batch_size, shuffle, drop_last, self.seed, self.group)
        self.environments: Tensor | None = None
        self.stored = None
        if options.get("num_workers"):
            self.batches.epoch.share_memory_()  # persistent workers read it
        if isinstance(data, str | PathLike):
            from inl_scale.loader.stored import StoredSplit

            self.stored = StoredSplit(data, input_nodes)
            data = Data(num_nodes=self.stored.view.num_nodes)
            input_nodes = self.stored.seeds
        self.graph = self._own_graph(data, options)
        if self.graph is not None:
            bidirectional = _subgraph_type(options) == "bidirectional"
            options["neighbor_sampler"] = KeyedSampler(
                self.graph, _checked(num_neighbors), self.seed, self.batches.epoch, bidirectional
            )
        if "sampler" not in options and "batch_sampler" not in options:
            options["batch_sampler"] = self.batches
        elif distributed:
            raise InputError("distributed=True shares the batches out itself: drop it, or your own sampler")
        elif "sampler" in options:
            options |= {"batch_size": batch_size, "drop_last": drop_last}
        options.setdefault("filter_per_worker", False)  # so that new environments reach persistent workers' batches
        super().__init__(data, num_neighbors, input_nodes, **options)
        object.__setattr__(self, "batch_size", batch_size)  # torch sets it to None beside a batch sampler
        self.batches.count = len(self.input_data.node)
        if self.graph is not None and not _are_nodes(self.input_data.node, data.num_nodes):
            raise InputError(f"input_nodes names nodes outside 0 to {data.num_nodes - 1}")

    def _own_graph(self, data: Any, options: dict[str, Any]) -> Adjacency | None:
        """None where only PyG's sampler can do what is asked."""
        needs_pyg = any(options.get(name) for name in _ONLY_IN_PYG) or _subgraph_type(options) == "induced"
        if self.stored and needs_pyg:
            raise InputError(f"a store is sampled with none of {', '.join(_ONLY_IN_PYG)} or induced: drop it")
        if self.stored:
            return self.stored.view
        if needs_pyg or not isinstance(data, Data) or data.edge_index is None:
            return None
        return EdgesByTarget(data.edge_index, data.num_nodes)

    def set_epoch(self, epoch: int) -> None:
        """The number of the next pass, for a resumed run. Otherwise passes count themselves from 0."""
        self.batches.epoch.fill_(epoch - 1)

    def __iter__(self) -> Iterator[Data]:
        self.batches.epoch += 1
        return super().__iter__()

    def filter_fn(self, out: SamplerOutput) -> Data:
        batch = self.stored.batch(out) if self.stored else self._gathered(out)
        if self.environments is not None:
            batch.env = self.environments[out.node]
        return self.transform(batch) if self.stored and self.transform else batch

    def _gathered(self, out: SamplerOutput) -> Data:
        """PyG's own batch. It takes the rows of an array with NumPy, which is far faster than torch at that."""
        twin = copy.copy(self)
        if self.graph is not None:
            twin.data = copy.copy(self.data)
            for name, value in self.data.items():
                if name != "edge_index" and _is_plain(value) and _is_gathered(self.data, name):
                    twin.data[name] = value.numpy()
        return NodeLoader.filter_fn(twin, out)

    def around(self, seeds: Tensor) -> Data:
        """The batch of any nodes."""
        return self.filter_fn(self.node_sampler.sample_from_nodes(NodeSamplerInput(torch.arange(len(seeds)), seeds)))

    def by_environment(self) -> Iterator[list[Data]]:
        """An epoch whose steps have one batch for each environment, which makes the penalty much cheaper."""
        table = self.environments
        if table is None:
            table = self.stored.environments if self.stored else getattr(self.data, "env", None)
        if table is None:
            raise InputError("the nodes have no environments: set data.env, or infer them with ModularityEnvironments")
        env = table.cpu()[self.input_data.node].numpy()
        self.batches.epoch += 1
        for step in self.batches.whole():
            shares = [self.batches.share_of(step[env[step] == each]) for each in np.unique(env[step])]
            yield [self(share) for share in shares]

    def drawn_edges(self, count: int, *name: int | str) -> tuple[Data, Tensor]:
        """This rank's share of `count` random edges into the input nodes, after a batch with their ends as seeds."""
        if self.graph is None:
            raise InputError("modularity needs a Data or a store, sampled with none of " + ", ".join(_ONLY_IN_PYG))
        into = self.input_data.node.long()
        count *= bool(self.graph.degree[into].any())
        target, source, _ = draw_edges(self.graph, count, stream(self.seed, *name), into)
        own = self.batches.share_of(np.arange(count))
        seeds, ends = torch.stack([source[own], target[own]]).unique(return_inverse=True)
        return self.around(seeds), ends


def _is_plain(value: Any) -> bool:
    """Whether NumPy can stand in for it."""
    if type(value) is not Tensor or value.requires_grad or value.layout != torch.strided:
        return False
    return value.is_cpu and value.is_contiguous() and value.dtype in _NUMPY_HAS


def _is_gathered(data: Data, name: str) -> bool:
    return data.is_node_attr(name) or data.is_edge_attr(name)


def _subgraph_type(options: dict[str, Any]) -> str:
    kind = options.get("subgraph_type", "directional" if options.get("directed", True) else "induced")
    return getattr(kind, "value", kind)


def _are_nodes(nodes: Tensor, count: int) -> bool:
    return not len(nodes) or bool(0 <= nodes.min() <= nodes.max() < count)


def _checked(num_neighbors: Any) -> list[int]:
    if isinstance(num_neighbors, int) or not all(isinstance(each, int | np.integer) for each in num_neighbors):
        raise InputError(f"num_neighbors is {num_neighbors}: give a count for each hop, such as [25, 10]; -1 takes all")
    return list(map(int, num_neighbors))
