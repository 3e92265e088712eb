"""PyG's NeighborLoader with our samplers, which need no compiled extension, and with steps sharded over ranks."""

from __future__ import annotations

import copy
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from os import PathLike
from typing import Any, TypeVar

import numpy as np
import torch
import torch_geometric.loader
import torch_geometric.typing
from torch import Tensor
from torch.utils.data import RandomSampler
from torch_geometric.data import Data
from torch_geometric.sampler import BaseSampler, NodeSamplerInput, SamplerOutput

from inl_scale.loader.passes import Passes, Positions, SeededPositions, SharedBatches
from inl_scale.loader.plan import MicroBatch, Step, StepBatches, plan_epoch, shard
from inl_scale.loader.samplers import DisjointSampler
from inl_scale.loader.sources import DataSource, Source, ToBlocks, sampled_by
from inl_scale.ops import threads
from inl_scale.ops.collectives import Group
from inl_scale.ops.threads import in_parallel, thread_count
from inl_scale.utils.errors import InputError

_ONLY_IN_PYG = ("replace", "time_attr", "weight_attr", "neighbor_sampler")

T = TypeVar("T")


class SeededSampler(BaseSampler):
    """A sample follows from its seeds and its key. With no key, one is drawn from torch's generator, as PyG does."""

    edge_permutation = None

    def __init__(self, source: Source, num_neighbors: list[int], subgraph_type: str, disjoint: bool) -> None:
        self.source = source
        self.num_neighbors = num_neighbors
        self.subgraph_type = subgraph_type
        self.disjoint = disjoint
        self.sample = source.sampler(num_neighbors)
        if self.disjoint:
            self.sample = partial(sampled_by, DisjointSampler(self.source.graph, self.num_neighbors))

    def __reduce__(self) -> tuple[Any, ...]:
        return SeededSampler, (self.source, self.num_neighbors, self.subgraph_type, self.disjoint)

    def sample_from_nodes(self, index: NodeSamplerInput, key: int | None = None, **_: Any) -> SamplerOutput:
        out = self.sample(index.node.long(), int(torch.randint(2**62, ())) if key is None else key)
        out.metadata = (index.input_id, index.time, out.metadata)
        return out.to_bidirectional() if self.subgraph_type == "bidirectional" else out

    def sample_from_edges(self, *_: Any, **__: Any) -> SamplerOutput:
        raise NotImplementedError("inl_scale samples around nodes")


class NeighborLoader(torch_geometric.loader.NeighborLoader):
    """PyG's `NeighborLoader`, with a sampler that needs no compiled extension and batches that DDP ranks share.

    Args:
        data: A PyG `Data`, or the path of a store or of a folder of tables.
        num_neighbors: The number of neighbours to sample at each hop; -1 takes all.
        input_nodes: A mask or the indices of the seed nodes; for a store, the name of a split. By default, all nodes.
        batch_size: The number of seeds in a batch, over all ranks.
        shuffle: Whether to shuffle the seeds in each epoch.
        drop_last: Whether to drop a last batch that is not full.
        distributed: Whether each rank of the default process group gets its share of every batch, which may be empty.
        micro_batch: The most seeds that `by_environment` samples together.
        seed: The seed of the order and the samples. By default it is drawn from torch's generator.
        **options: Any other argument of PyG's loader.

    Example:
        >>> loader = inl_scale.NeighborLoader(data, [10, 5], data.train_mask, batch_size=64, shuffle=True)
        >>> next(iter(loader)).batch_size
        64
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        *,
        batch_size: int = 1,
        shuffle: bool | None = False,
        drop_last: bool = False,
        distributed: bool | Group = False,
        micro_batch: int = 256,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        options = {name: value for name, value in options.items() if value is not None}
        self.source = _source_of(data, input_nodes, options)
        if self.source:
            data = self.source.data
            input_nodes = getattr(self.source, "seeds", input_nodes)
            disjoint = options.get("disjoint", False)
            options["neighbor_sampler"] = SeededSampler(
                self.source, _checked(num_neighbors), _subgraph_type(options), disjoint
            )
        self.shuffle = bool(shuffle)
        self.distributed = distributed
        self.micro_batch = micro_batch
        self.seconds = 0.0  # spent waiting for the batches of steps
        self.passes = Passes(spares_looks=bool(distributed))
        self._own_seed = int(torch.randint(2**62, (), generator=options.get("generator"))) if seed is None else seed
        self._place: tuple[Group, int] | None = None
        self.holds_environments = False
        self._environments: Tensor | None = None
        self._node_environments: Tensor | None = None

        self.batches = SharedBatches(0, batch_size, self.shuffle, drop_last, self.group_and_seed)
        if "sampler" not in options and "batch_sampler" not in options:
            options["batch_sampler"] = self.batches
        elif distributed:
            raise InputError("distributed=True shares the batches out itself: drop it, or your own sampler")
        else:
            options |= {"batch_size": batch_size, "shuffle": shuffle, "drop_last": drop_last}
        _refuse_a_mask_of_integers(input_nodes, data)
        is_an_array = input_nodes is not None and not isinstance(input_nodes, Tensor | str | tuple)
        super().__init__(
            data, num_neighbors, torch.as_tensor(np.array(input_nodes)) if is_an_array else input_nodes, **options
        )
        self._finish_setting_up(batch_size, drop_last)

    def _finish_setting_up(self, batch_size: int, drop_last: bool) -> None:
        nodes = self.input_data.node
        if self.source and len(nodes) and not 0 <= nodes.min() <= nodes.max() < self.data.num_nodes:
            raise InputError(f"input_nodes names nodes outside 0 to {self.data.num_nodes - 1}")
        self.batches.count = len(nodes)
        self.__dict__["dataset"] = Positions(len(nodes))
        if self.batch_sampler is self.batches:  # torch then blanks these, and Ray builds its own loader from them
            self.__dict__.update(batch_size=batch_size, drop_last=drop_last)
            if self.shuffle and len(nodes):
                self.__dict__["sampler"] = RandomSampler(self.dataset)
        if self.source and self.num_workers:  # shared, so that new environments reach persistent workers
            self._node_environments = torch.full((self.data.num_nodes + 1,), -1, dtype=torch.int32).share_memory_()
        self.group_and_seed()

    def group_and_seed(self) -> tuple[Group, int]:
        """The ranks that share the batches, and their common seed. A process group may start after the loader."""
        if isinstance(self.distributed, Group):
            return self.distributed, self._own_seed
        if self._place is None and self.distributed and torch.distributed.is_initialized():
            group = Group.current(self.data.x.device if "x" in self.data else torch.device("cpu"))
            self._place = group, group.share_object(self._own_seed)
        return self._place or (Group(), self._own_seed)

    @property
    def environments(self) -> Tensor | None:
        """Return each input node's environment, once set. Batches carry it as `env`, with -1 for any other node."""
        return self._environments

    @environments.setter
    def environments(self, values: Tensor) -> None:
        self._environments = values
        if self.source is None:
            return
        if self._node_environments is None:
            self._node_environments = torch.full((self.data.num_nodes + 1,), -1, dtype=torch.int32)
        self._node_environments[self.input_data.node.long()] = values.cpu().int()
        self._node_environments[-1] = 1  # tells a worker that they are set

    def hold_environments(self, values: Tensor) -> None:
        """Set them for good: `ModularityEnvironments` then leaves them alone."""
        self.environments = values
        self.holds_environments = True

    def set_epoch(self, epoch: int) -> None:
        """Set the number of the next epoch, for a resumed run. Otherwise epochs count themselves from 0.

        Args:
            epoch: That number.
        """
        self.passes.number = self.passes.begun = epoch

    def __iter__(self) -> Iterator[Data]:
        self.batches.numbers = self.passes.begin()
        return self.passes.counted(super().__iter__(), self.batches.numbers[0])

    def collate_fn(self, index: Any) -> Any:
        if self.source is None:
            return super().collate_fn(index)
        key = index.key if isinstance(index, SeededPositions) else None
        out = self.node_sampler.sample_from_nodes(self.input_data[torch.from_numpy(np.array(index, np.int64))], key)
        return self.filter_fn(out) if self.filter_per_worker else out

    def filter_fn(self, out: Any) -> Data:
        if self.source is None:
            return super().filter_fn(out)
        out = self.transform_sampler_output(out) if self.transform_sampler_output else out
        batch = self._batch(out)
        if self._node_environments is not None and self._node_environments[-1] > 0:
            batch.env = self._node_environments[out.node].long()
        return self.transform(batch) if self.transform else batch

    def _batch(self, out: SamplerOutput) -> Data:
        batch = self.own_source().batch(out)
        batch.batch = out.batch
        batch.num_sampled_nodes = out.num_sampled_nodes
        batch.num_sampled_edges = out.num_sampled_edges
        batch.input_id = out.metadata[0]
        batch.batch_size = len(batch.input_id)
        return batch

    def own_source(self) -> Source:
        if self.source is None:
            raise InputError(f"this needs a Data or a store, sampled with none of {', '.join(_ONLY_IN_PYG)} or induced")
        return self.source

    def plan(self, table: Tensor | np.ndarray, epoch: int, keep_rare: bool = True) -> list[Step]:
        """An epoch's steps, whose micro-batches each have seeds of one environment. `table` has each input node's."""
        positions = slice(None)
        if self.batch_sampler is not self.batches:  # the user's sampler chooses the seeds
            positions = np.array([each for batch in self.batch_sampler for each in batch], np.int64)  # type: ignore[assignment]
        return plan_epoch(
            self.input_data.node.numpy()[positions],
            np.asarray(table)[positions],
            seed=self.group_and_seed()[1],
            epoch=epoch,
            batch_size=self.batch_size or len(next(iter(self.batch_sampler))),
            micro_batch=self.micro_batch,
            keep_rare=keep_rare,
            shuffle=self.shuffle,
        )

    def by_environment(self, steps: Sequence[Step] | None = None) -> Iterator[StepBatches]:
        """Iterate over an epoch whose steps have separate batches for each environment, which the penalty needs.

        Ranks share a step's batches, so no sample depends on their number. An idle rank gets one empty batch.

        Args:
            steps: The steps to take, from `plan`. By default, those of the next epoch.

        Returns:
            For each step, a list of this rank's batches.
        """
        if steps is not None:
            return self._of_steps(steps)
        table = self.environments
        if table is None and (known := self.own_source().known_environments()) is not None:
            table = known[self.input_data.node.long()]
        if table is None:
            raise InputError("the nodes have no environments: set data.env, or infer them with ModularityEnvironments")
        number, _ = self.passes.begin()
        return self.passes.counted(
            self._of_steps(self.plan(table.cpu().unique(return_inverse=True)[1], number)), number
        )

    def _of_steps(self, steps: Sequence[Step]) -> Iterator[StepBatches]:
        source = self.own_source()
        group = self.group_and_seed()[0]
        shares = []
        for step in steps:
            costs = source.costs(step, self.node_sampler.num_neighbors[0]) if group.size > 1 else None
            own = [step[position] for position in shard(step, group.rank, group.size, costs)]
            shares.append(own or [MicroBatch(np.empty(0, np.int64), 0)])
        micro_batches = [micro for share in shares for micro in share]
        if source.has_fixed_shapes:
            batches = self._results([partial(source.stacked, share, step) for share, step in zip(shares, steps)])
        elif source.window_rows:
            batches = self._by_window(micro_batches)
        else:
            batches = self._results([partial(self._of_micro_batch, micro) for micro in micro_batches])
        for share, step in zip(shares, steps):
            yield StepBatches([next(batches) for _ in share[: 1 if source.has_fixed_shapes else None]], share, step)

    def _sample_of(self, micro: MicroBatch) -> SamplerOutput:
        seeds = torch.from_numpy(micro.seeds)
        return self.node_sampler.sample_from_nodes(NodeSamplerInput(self._input_ids(seeds), seeds), micro.key)

    def _of_micro_batch(self, micro: MicroBatch) -> Data:
        return self.filter_fn(self._sample_of(micro))

    def _by_window(self, micro_batches: list[MicroBatch]) -> Iterator[Data]:
        """Sample a window of micro-batches, have the source read all their rows at once, and then make the batches."""
        source = self.own_source()
        waiting = deque(micro_batches)
        while waiting:
            source.hold(None)
            is_wanted = np.zeros(self.data.num_nodes, bool)
            samples: list[SamplerOutput] = []
            rows = 0
            while waiting and rows < source.window_rows:
                samples.append(self._sample_of(waiting.popleft()))
                is_wanted[samples[-1].node.numpy()] = True
                rows += len(samples[-1].node)
            source.hold(is_wanted)
            yield from self._results([partial(self.filter_fn, sample) for sample in samples])

    def _input_ids(self, seeds: Tensor) -> Tensor:
        """Return PyG's `input_id`: the nodes themselves if `input_nodes` is a mask, and otherwise their positions."""
        if self.input_data.input_id is not None:
            return seeds
        ascending, order = self._sorted_input_nodes
        return order[torch.searchsorted(ascending, seeds)]

    @cached_property
    def _sorted_input_nodes(self) -> tuple[Tensor, Tensor]:
        return self.input_data.node.long().sort()

    def blocks(self, plan: Step, group: Group | None = None, with_edges: bool = True) -> Iterator[tuple[int, Any]]:
        """Yield this rank's micro-batches of a pass outside training: each one's position in `plan`, and its blocks."""
        group = group or self.group_and_seed()[0]
        positions = shard(plan, group.rank, group.size)
        return zip(positions, self.blocks_of_each([plan[at] for at in positions], with_edges))

    def blocks_of_each(self, micro_batches: list[MicroBatch], with_edges: bool = True) -> Iterator[Any]:
        """Many are sampled ahead of their use."""
        jobs = [partial(self.blocks_of, micro, with_edges) for micro in micro_batches]
        if len(jobs) <= threads.AHEAD:
            return iter(in_parallel(lambda job: job(), jobs, self.is_thread_safe and with_edges))
        return self._results(jobs)

    @property
    def is_thread_safe(self) -> bool:
        """A user's transform may draw from torch's one generator."""
        return self.own_source().is_thread_safe and not self._has_users_transform

    @property
    def _has_users_transform(self) -> bool:
        return bool(self.transform) and not isinstance(self.transform, ToBlocks)

    def with_fanout(self, num_neighbors: Sequence[int]) -> NeighborLoader:
        """Return a loader over the same nodes that samples other numbers of neighbours, for passes of its blocks."""
        other = copy.copy(self)
        other.node_sampler = SeededSampler(self.own_source(), list(num_neighbors), "directional", disjoint=False)
        return other

    def batch_around(self, seeds: Tensor) -> Data:
        """Return one batch for any nodes of the graph, with no transform."""
        out = self.node_sampler.sample(seeds, 0)
        out.metadata = (seeds, None, out.metadata)
        return self._batch(out)

    def alone(self, nodes: np.ndarray) -> Any:
        """The blocks of some nodes with no neighbours."""
        return self.blocks_of(MicroBatch(nodes, 0), with_edges=False)

    def blocks_of(self, micro: MicroBatch, with_edges: bool = True) -> Any:
        source = self.own_source()
        seeds = torch.from_numpy(micro.seeds)
        if with_edges:
            out = self.node_sampler.sample(seeds, micro.key)
        else:
            nodes = seeds.to(source.graph.degree.device, torch.long)
            out = SamplerOutput(nodes, nodes[:0], nodes[:0], nodes[:0], None, [len(nodes), 0], [0])
        out.metadata = (seeds, None, out.metadata)
        batch = self._batch(out)
        if self._has_users_transform:  # the masks see its features, but the edges must stay as sampled
            batch.x = self.transform(self._batch(out)).x
        return source.blocks(batch, out.node)

    def _results(self, jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
        group = self.group_and_seed()[0]
        if self.own_source().waits:
            results = threads.on_threads(jobs, group.device)
        elif self.is_thread_safe and thread_count() > 1:
            results = threads.between_tasks(jobs)
        else:
            results = threads.while_waiting(jobs, group)
        for _ in jobs:
            started = time.perf_counter()
            result = next(results)
            self.seconds += time.perf_counter() - started
            yield result


def _source_of(data: Any, input_nodes: Any, options: dict[str, Any]) -> Source | None:
    """Return our source of batches, or None where only PyG's sampler can do what is asked."""
    asked = [name for name in _ONLY_IN_PYG if options.get(name)]
    if _subgraph_type(options) == "induced":
        asked.append("induced")
    if isinstance(data, str | PathLike):
        from inl_scale.loader.views import SplitSource  # the library itself needs no store

        if asked:
            raise InputError(f"a store is not sampled with {asked[0]}: drop it")
        return SplitSource(data, input_nodes)
    if isinstance(data, Source):
        return data
    if isinstance(data, Data) and not asked:
        return DataSource(data)
    has_extension = torch_geometric.typing.WITH_PYG_LIB or torch_geometric.typing.WITH_TORCH_SPARSE
    if not has_extension and "neighbor_sampler" not in options:
        what = asked[0] if asked else f"a {type(data).__name__}"
        raise InputError(f"only PyG's compiled sampler takes {what}: pip install 'inl-scale[pyg]'")
    return None


def _refuse_a_mask_of_integers(input_nodes: Any, data: Any) -> None:
    """PyG would read its zeros and ones as the nodes 0 and 1."""
    if (
        isinstance(input_nodes, Tensor | np.ndarray | list)
        and isinstance(data, Data)
        and len(input_nodes) == data.num_nodes > 2
    ):
        values = torch.as_tensor(input_nodes)
        if values.dtype != torch.bool and ((values == 0) | (values == 1)).all():
            raise InputError(f"input_nodes looks like a mask, but holds {values.dtype}: pass input_nodes.bool()")


def _subgraph_type(options: dict[str, Any]) -> str:
    kind = options.get("subgraph_type", "directional" if options.get("directed", True) else "induced")
    return getattr(kind, "value", kind)


def _checked(num_neighbors: Any) -> list[int]:
    if isinstance(num_neighbors, int) or not all(isinstance(each, int | np.integer) for each in num_neighbors):
        raise InputError(f"num_neighbors is {num_neighbors}: give a count for each hop, such as [25, 10]; -1 takes all")
    return list(map(int, num_neighbors))
