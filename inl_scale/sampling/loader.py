"""PyG's NeighborLoader, streaming the micro-batches of a plan through a sampler of our choice."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate, islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.loader import NeighborLoader
from torch_geometric.sampler import BaseSampler, NodeSamplerInput, SamplerOutput

from inl_scale.graph.view import View
from inl_scale.loader.samplers import CompiledSampler, DeviceSampler, Sampler
from inl_scale.ops import sparse
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import sent
from inl_scale.sampling.batch import Batch
from inl_scale.sampling.extensions import ExtensionSampler
from inl_scale.sampling.padded import PaddedShare, sample_padded
from inl_scale.sampling.plan import MicroBatch, Step, share_out
from inl_scale.sampling.pyg_stores import ViewEdges, ViewFeatures

PREFETCH = 8
T = TypeVar("T")


class _PlannedSampler(BaseSampler):
    """Finds a micro-batch's key from its place among the loader's inputs, so it keeps no random state."""

    def __init__(self, sample: Callable[[Tensor, int], SamplerOutput], keys: dict[int, int]) -> None:
        self.sample = sample
        self.keys = keys

    def sample_from_nodes(self, index: NodeSamplerInput, **_: Any) -> SamplerOutput:
        return self.sample(index.node, self.keys[int(index.input_id[0])] if len(index.node) else 0)

    def sample_from_edges(self, *_: Any, **__: Any) -> SamplerOutput:
        raise NotImplementedError("inl_scale samples around nodes")


class _EgoLoader(NeighborLoader):
    def __init__(self, stream: EgoGraphs, plan: Sequence[MicroBatch]) -> None:
        self.stream = stream
        starts = [0, *accumulate(len(micro.seeds) for micro in plan)]
        keys = {start: micro.key for start, micro in zip(starts, plan) if len(micro.seeds)}
        super().__init__(
            (stream.features, ViewEdges(stream.view)),
            list(stream.fanout),
            input_nodes=torch.from_numpy(np.concatenate([micro.seeds for micro in plan])),
            neighbor_sampler=_PlannedSampler(stream.sample, keys),
            batch_sampler=[range(start, end) for start, end in zip(starts, starts[1:])],
            filter_per_worker=False,
            generator=torch.Generator(),  # or each iteration would advance the generator that keys dropout
        )

    def collate_fn(self, index: list[int]) -> SamplerOutput:
        return super().collate_fn(torch.arange(index[0], index[-1] + 1) if index else torch.arange(0))

    def filter_fn(self, out: SamplerOutput) -> Batch:
        return self.stream.assemble(out)


class EgoGraphs:
    """Turns planned micro-batches into batches on the worker's device."""

    def __init__(
        self, view: View, fanout: Sequence[int], group: Group, sampler: str = "compiled", sampling: str = "uniform"
    ) -> None:
        self.view = view
        self.features = ViewFeatures(view)
        self.fanout = fanout
        self.group = group
        self.summary: Tensor | None = None
        self.labels: Tensor | None = None
        self.with_edge_attr = False
        self.padded_fanout: tuple[int, ...] = ()  # their fan-out, if steps take them
        self.seconds = 0.0
        self.sampler: Sampler
        if sampler != "compiled":
            self.sampler = ExtensionSampler(sampler, view, fanout)
        else:
            kind = CompiledSampler if sparse.uses_kernels(view.indices) else DeviceSampler
            self.sampler = kind(view, fanout, by_layer=sampling == "layer")
        # The extensions seed the global generator, which dropout uses too, so they stay on this thread.
        waits = view.device != group.device or view.reader.shared_out is not None
        self.prefetches = waits and sampler == "compiled"

    def sample(self, seeds: Tensor, key: int) -> SamplerOutput:
        graph = self.sampler(seeds, key)
        return SamplerOutput(*graph[:4], num_sampled_nodes=graph.nodes_per_hop, num_sampled_edges=graph.edges_per_hop)

    def assemble(self, out: SamplerOutput) -> Batch:
        view = self.view
        nodes = out.node
        nodes_within = list(accumulate(out.num_sampled_nodes))
        degree = view.degree.index_select(0, nodes[: nodes_within[-2]]).to(view.dtype)
        sampled = torch.zeros_like(degree).index_add_(0, out.col, degree.new_ones(len(out.col)))
        scale = (degree / sampled).index_select(0, out.col)
        edges_within = list(accumulate(out.num_sampled_edges))
        batch = Batch(
            nodes=nodes,
            source=out.row,
            target=out.col,
            weight=scale * view.weights(out.edge) if view.weighted else scale,
            degree=view.weighted_degree_of(nodes),
            nodes_within=nodes_within,
            edges_within=[*edges_within, edges_within[-1]],
            x=self.features.get_tensor(group_name=None, attr_name="x", index=nodes),
            sample_scale=scale,
            edge_attr=view.edge_attr(out.edge) if self.with_edge_attr else None,
            summary=None if self.summary is None else self.summary.index_select(0, nodes),
            labels=None if self.labels is None else self.labels.index_select(0, nodes[: nodes_within[0]]),
        ).to(self.group.device)
        return batch if sparse.uses_kernels(batch.nodes) else batch.compressed()

    def batches(self, plan: Sequence[MicroBatch]) -> Iterator[Batch]:
        return self._delivered(iter(_EgoLoader(self, plan)), len(plan)) if plan else iter(())

    def _delivered(self, batches: Iterator[T], count: int) -> Iterator[T]:
        if self.prefetches:
            batches = _prefetched(batches, count, self.group.device)
        for _ in range(count):
            started = time.perf_counter()
            batch = next(batches)
            self.seconds += time.perf_counter() - started
            yield batch

    def _share_of(self, step: Step) -> list[MicroBatch]:
        """An idle worker gets one empty micro-batch, to stay in step."""
        costs = None
        if self.group.size > 1 and not self.padded_fanout and self.view.device.type == "cpu":
            costs = [int((1 + self.view.taken(torch.from_numpy(each.seeds), self.fanout[0])).sum()) for each in step]
        own = share_out(step, self.group.rank, self.group.size, costs)
        return [step[position] for position in own] or [MicroBatch(np.empty(0, np.int64), 0)]

    def _padded_share(self, step: Step) -> PaddedShare:
        share = self._share_of(step)
        tensors = sample_padded(self.view, share, step, self.padded_fanout)
        nodes, entries = tensors.pop("nodes"), tensors.pop("entries")
        tensors["seeds"] = nodes[:, : tensors["is_seed"].shape[1]].contiguous()
        if self.summary is not None:
            tensors["summary"] = self.summary[nodes]
        if self.labels is not None:  # only training nodes have theirs
            tensors["labels"] = self.labels[tensors["seeds"]].where(tensors["is_seed"][..., None], 0)
        if self.with_edge_attr:
            tensors["edge_attr"] = self.view.edge_attr(entries.flatten()).unflatten(0, entries.shape)
        return PaddedShare(
            share, self.padded_fanout, {name: sent(each, self.group.device) for name, each in tensors.items()}
        )

    def own_steps(self, steps: Sequence[Step]) -> Iterator[Any]:
        """This worker's part of each step: its `PaddedShare`, or its micro-batches each with its batch."""
        if self.padded_fanout:
            yield from self._delivered(map(self._padded_share, steps), len(steps))
            return
        shares = list(map(self._share_of, steps))
        plan = [micro for share in shares for micro in share]
        batches = self.batches(plan)
        ready: deque[Batch] = deque()

        def sample_ahead() -> bool:
            before = len(ready)
            ready.extend(islice(batches, int(before < PREFETCH)))
            return len(ready) > before

        # On a CPU, a worker that waits for a slower one has nothing better to do.
        self.group.while_waiting = sample_ahead if self.group.device.type == "cpu" else None
        try:
            for share in shares:
                yield [(micro, ready.popleft() if ready else next(batches)) for micro in share]
        finally:
            self.group.while_waiting = None

    def own_batches(self, plan: Step) -> Iterator[tuple[int, Batch]]:
        """This worker's share of one pass, a batch at a time, with each one's position in the plan."""
        positions = share_out(plan, self.group.rank, self.group.size)
        return zip(positions, self.batches([plan[position] for position in positions]))


def _prefetched(batches: Iterator[T], count: int, device: torch.device) -> Iterator[T]:
    """Sample, pin and copy ahead on one thread while the GPU computes."""
    use_device = (lambda: torch.cuda.set_device(device)) if device.type == "cuda" else None
    with ThreadPoolExecutor(1, initializer=use_device) as pool:
        ready: deque[Future[T]] = deque(pool.submit(next, batches) for _ in range(min(PREFETCH, count)))
        for remaining in range(count - len(ready), -len(ready), -1):
            if remaining > 0:
                ready.append(pool.submit(next, batches))
            yield ready.popleft().result()
