"""Our neighbour sampler, compiled for the CPU and in torch operations for a GPU. Both draw the same batch.

From a row of d > k neighbours it takes k evenly spaced ones from a random start. Each has chance
k / d and none is repeated; rows are in hashed order, so evenly spaced is as good as scattered.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.view import View
from inl_scale.ops.kernels import compiled, mix
from inl_scale.ops.keys import key_of
from inl_scale.ops.simd import prefetch
from inl_scale.ops.sparse import as_array, expand_ranges
from inl_scale.sampling.ranks import lowest_ranked, ranks_of

ALL = 2**31 - 1
_AHEAD = 48


class SampledGraph(NamedTuple):
    nodes: Tensor  # seeds first, then hop by hop
    source: Tensor  # positions in `nodes`
    target: Tensor
    entries: Tensor  # positions in the store's CSR
    nodes_per_hop: list[int]
    edges_per_hop: list[int]


class Sampler(Protocol):
    def __call__(self, seeds: Tensor, key: int) -> SampledGraph: ...


@compiled
def _evenly_spaced(
    nodes: np.ndarray, starts: np.ndarray, sizes: np.ndarray, fanout: int, key: int, entries: np.ndarray
) -> None:
    done = 0
    for row in range(len(nodes)):
        size = sizes[row]
        taken = min(size, fanout)
        if taken:
            start = (np.int64(mix(np.uint64(key ^ nodes[row])) >> np.uint64(33)) * size) >> 31
            # (start + j * size) // taken, without a division for each j
            entry = starts[row] + start // taken
            remainder = start % taken
            stride = size // taken
            excess = size % taken
            for j in range(taken):
                entries[np.uint64(done + j)] = entry
                carry = remainder + excess >= taken
                entry += stride + carry
                remainder += excess - taken * carry
            done += taken


def _salt(key: int, hop: int) -> int:
    return key_of(key, "ranks", hop) % 2**32


@compiled
def _sample_hop(
    indptr: np.ndarray,
    indices: np.ndarray,
    degree: np.ndarray,
    nodes: np.ndarray,
    first: int,
    earlier: np.ndarray,
    fanout: int,
    key: int,
    by_layer: bool,
    position: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Extends `nodes`, and the rows (source, target, entry) of `earlier`, by the sample of nodes[first:]."""
    known = len(nodes)
    frontier = nodes[first:]
    sizes = degree[frontier].astype(np.int64)
    done = earlier.shape[1]
    count = done + np.minimum(sizes, fanout).sum()
    edges = np.empty((3, count), np.int64)
    grown = np.empty(min(known + count, len(position)) + 1, np.int64)
    edges[:, :done] = earlier
    grown[:known] = nodes
    source = edges[0]
    target = edges[1]
    entries = edges[2]

    if by_layer:
        lowest_ranked(indices, indptr[frontier], sizes, fanout, key, entries[done:])
    else:
        _evenly_spaced(frontier, indptr[frontier], sizes, fanout, key, entries[done:])
    edge = done
    for row in range(len(frontier)):
        for _ in range(min(sizes[row], fanout)):
            target[np.uint64(edge)] = first + row
            edge += 1
    for edge in range(done, count):  # a loop of its own, so that the cache misses overlap
        prefetch(indices, entries[np.uint64(min(edge + _AHEAD, count - 1))])
        source[np.uint64(edge)] = indices[np.uint64(entries[np.uint64(edge)])]
    for edge in range(done, count):  # no branch: whether a node is new cannot be predicted
        neighbour = np.uint64(source[np.uint64(edge)])
        seen = position[neighbour]
        is_new = seen < 0
        local = seen + is_new * (known - seen)
        position[neighbour] = local
        source[np.uint64(edge)] = local
        grown[np.uint64(known)] = neighbour
        known += is_new
    return grown[:known], edges


class CompiledSampler:
    def __init__(self, view: View, fanout: Sequence[int], by_layer: bool = False) -> None:
        self.by_layer = by_layer
        self.graph = [as_array(tensor) for tensor in (view.indptr, view.indices, view.degree)]
        self.fanout = [ALL if count < 0 else count for count in fanout]
        self.position = np.full(view.num_nodes, -1, np.int32)  # reused: far quicker than a hash map

    def __call__(self, seeds: Tensor, key: int) -> SampledGraph:
        nodes = as_array(seeds)
        edges = np.empty((3, 0), np.int64)
        self.position[nodes] = np.arange(len(nodes))
        node_ends = [0, len(nodes)]
        edge_ends = [0]
        for hop, fanout in enumerate(self.fanout):
            own_key = _salt(key, hop) if self.by_layer else key
            nodes, edges = _sample_hop(
                *self.graph, nodes, node_ends[-2], edges, fanout, own_key, self.by_layer, self.position
            )
            node_ends.append(len(nodes))
            edge_ends.append(edges.shape[1])
        self.position[nodes] = -1
        source, target, entries = torch.from_numpy(edges)
        return SampledGraph(
            torch.from_numpy(nodes), source, target, entries, np.diff(node_ends).tolist(), np.diff(edge_ends).tolist()
        )


def _top_bits_of_mix(value: Tensor) -> Tensor:
    """The top 31 bits of `mix`, in signed arithmetic."""

    def shifted(bits: Tensor, by: int) -> Tensor:
        return (bits >> by) & ((1 << (64 - by)) - 1)

    value = (value ^ shifted(value, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    value = (value ^ shifted(value, 27)) * (0x94D049BB133111EB - 2**64)
    return shifted(value ^ shifted(value, 31), 33)


class DeviceSampler:
    def __init__(self, view: View, fanout: Sequence[int], by_layer: bool = False) -> None:
        self.by_layer = by_layer
        self.view = view
        self.fanout = [ALL if count < 0 else count for count in fanout]
        self.position = torch.full((view.num_nodes,), 2**62, device=view.device)

    def __call__(self, seeds: Tensor, key: int) -> SampledGraph:
        view = self.view
        nodes = seeds.to(self.view.device)
        first = 0
        self.position[nodes] = torch.arange(len(nodes), device=view.device)
        hops = []
        sizes = [len(nodes)]
        for hop, fanout in enumerate(self.fanout):
            known = len(nodes)
            if self.by_layer:
                owner, entries = self._lowest_ranked(nodes[first:], fanout, _salt(key, hop))
            else:
                owner, entries = self._evenly_spaced(nodes[first:], fanout, key)
            neighbours = view.indices[entries].long()
            # New nodes are numbered by first appearance, as in the compiled loop.
            arrival = torch.arange(known, known + len(entries), device=view.device)
            self.position.scatter_reduce_(0, neighbours, arrival, "amin")
            new = neighbours[self.position[neighbours] == arrival]
            self.position[new] = arrival[: len(new)]
            hops.append((self.position[neighbours], owner + first, entries))
            sizes.append(len(new))
            nodes = torch.cat([nodes, new])
            first = known
        self.position[nodes] = 2**62
        source, target, entries = (torch.cat(parts) for parts in zip(*hops))
        return SampledGraph(nodes, source, target, entries, sizes, [len(hop[0]) for hop in hops])

    def _evenly_spaced(self, frontier: Tensor, fanout: int, key: int) -> tuple[Tensor, Tensor]:
        size = self.view.degree[frontier].long()
        taken = size.clamp(max=fanout)
        start = (_top_bits_of_mix(frontier ^ key) * size) >> 31
        owner, turn = expand_ranges(torch.zeros_like(taken), taken)
        return owner, self.view.indptr[frontier][owner] + (start[owner] + turn * size[owner]) // taken[owner]

    def _lowest_ranked(self, frontier: Tensor, fanout: int, salt: int) -> tuple[Tensor, Tensor]:
        owner, neighbours, entries = self.view.incoming(frontier)
        turn = entries - self.view.indptr[frontier][owner]
        rank = torch.where(self.view.degree[frontier][owner] > fanout, ranks_of(neighbours, salt), turn)
        kept = turn < fanout
        return owner[kept], entries[torch.argsort(owner * 2**32 + rank)][kept]
