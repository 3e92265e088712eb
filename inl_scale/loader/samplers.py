"""Our neighbour sampler, compiled for the CPU and in torch operations for a GPU. Both draw the same batch.

From a row of d > k neighbours it takes one from each of k strata, which begin at a random place and wrap round.
Each neighbour has chance k / d, none is repeated, and the cost does not depend on d.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from inl_scale.loader.ranks import lowest_ranked, ranks_of
from inl_scale.ops.kernels import compiled, mix
from inl_scale.ops.keys import key_of
from inl_scale.ops.paging import read_ahead
from inl_scale.ops.sparse import as_array, expand_ranges, sent

_MULTIPLIER = 0x5851F42D4C957F2D  # Knuth's, for a congruential generator on 64 bits


@compiled
def draw_strata(key: int, first: int, size: int, taken: int, out: np.ndarray, at: int) -> None:
    """Fill out[at : at + taken] with places from `first` to `first + size`. A slice would cost more than the draws."""
    if taken == size:
        for turn in range(taken):
            out[np.uint64(at + turn)] = first + turn
        return
    bits = mix(np.uint64(key))
    start = (np.int64(bits >> np.uint64(33)) * size) >> 31
    stride: Any = np.int64(np.uint32(size) // np.uint32(taken))  # far quicker than on 64 bits
    longer = size - stride * taken  # the first so many strata have one place more
    for turn in range(taken):
        state = (bits + np.uint64(turn)) * np.uint64(_MULTIPLIER)
        chance = np.int64(((state ^ (state >> np.uint64(32))) * np.uint64(_MULTIPLIER)) >> np.uint64(33))
        place = start + turn * stride + min(turn, longer) + ((chance * (stride + (turn < longer))) >> 31)
        out[np.uint64(at + turn)] = first + place - size * (place >= size)


def _shifted(bits: Tensor, by: int) -> Tensor:
    """Shift right as an unsigned word would be."""
    return (bits >> by) & ((1 << (64 - by)) - 1)


def _mixed(value: Tensor) -> Tensor:
    """`mix`, in signed arithmetic."""
    value = (value ^ _shifted(value, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    value = (value ^ _shifted(value, 27)) * (0x94D049BB133111EB - 2**64)
    return value ^ _shifted(value, 31)


def strata_places(key: Tensor, size: Tensor, taken: Tensor, turn: Tensor) -> Tensor:
    """The place that `draw_strata` gives each turn."""
    bits = _mixed(key)
    start = (_shifted(bits, 33) * size) >> 31
    stride = size // taken
    longer = size % taken
    state = (bits + turn) * _MULTIPLIER
    chance = _shifted((state ^ _shifted(state, 32)) * _MULTIPLIER, 33)
    place = start + turn * stride + turn.minimum(longer) + ((chance * (stride + (turn < longer))) >> 31)
    return turn.where(taken == size, place % size)


ALL = 2**31 - 1
_UNSEEN = 2**62

T = TypeVar("T")


class Adjacency(Protocol):
    """Node v gathers from the first `degree[v]` of `indices[indptr[v] :]`."""

    indptr: Tensor
    indices: Tensor  # int32
    degree: Tensor  # int32


class SampledGraph(NamedTuple):
    nodes: Tensor  # seeds first, then hop by hop
    source: Tensor  # positions in `nodes`
    target: Tensor
    entries: Tensor  # positions in `indices`
    nodes_per_hop: list[int]
    edges_per_hop: list[int]
    ego_graph: Tensor | None = None  # each node's seed, where ego-graphs share no node


class Sampler(Protocol):
    def __call__(self, seeds: Tensor, key: int) -> SampledGraph: ...


@compiled
def _stratified(
    nodes: np.ndarray, starts: np.ndarray, sizes: np.ndarray, fanout: int, key: int, entries: np.ndarray
) -> None:
    done = 0
    for row in range(len(nodes)):
        taken = min(sizes[row], fanout)
        draw_strata(key ^ nodes[row], starts[row], sizes[row], taken, entries, done)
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
    grown = np.empty(known + min(count, len(position)) + 1, np.int64)
    for line in range(3):  # Numba's own copy of a slice is several times slower
        for edge in range(done):
            edges[line, edge] = earlier[line, edge]
    for node in range(known):
        grown[node] = nodes[node]
    source = edges[0]
    target = edges[1]
    entries = edges[2]

    if by_layer:
        lowest_ranked(indices, indptr[frontier], sizes, fanout, key, entries[done:])
    else:
        _stratified(frontier, indptr[frontier], sizes, fanout, key, entries[done:])
    edge = done
    for row in range(len(frontier)):
        for _ in range(min(sizes[row], fanout)):
            target[np.uint64(edge)] = first + row
            edge += 1
    for edge in range(done, count):  # a loop of its own, so that the cache misses overlap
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


class Scratch(Generic[T]):
    """Buffers with an entry for each node, which are far quicker than a hash map.

    A call has one to itself, and returns it clean. If it is interrupted, that one is dropped.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self.make = make
        self.clean: list[T] = []

    def take(self) -> T:
        try:
            return self.clean.pop()
        except IndexError:
            return self.make()


class CompiledSampler:
    def __init__(self, graph: Adjacency, fanout: Sequence[int], by_layer: bool = False) -> None:
        self.by_layer = by_layer
        self.graph = graph
        self.fanout = [ALL if count < 0 else count for count in fanout]
        self.is_paged = getattr(graph, "is_paged", False)
        self.positions = Scratch(partial(np.full, len(graph.degree), -1, np.int32))

    def __call__(self, seeds: Tensor, key: int) -> SampledGraph:
        # Taken at each call, since sending a tensor to a worker moves its memory.
        graph = [as_array(tensor) for tensor in (self.graph.indptr, self.graph.indices, self.graph.degree)]
        nodes = as_array(seeds)
        edges = np.empty((3, 0), np.int64)
        position = self.positions.take()
        position[nodes[::-1]] = np.arange(len(nodes))[::-1]  # a repeated seed is read at its first place
        node_ends = [0, len(nodes)]
        edge_ends = [0]
        for hop, fanout in enumerate(self.fanout):
            if self.is_paged:
                read_ahead(graph[1], graph[0][nodes[node_ends[-2] :]], min(fanout, 1024))
            own_key = _salt(key, hop) if self.by_layer else key
            nodes, edges = _sample_hop(*graph, nodes, node_ends[-2], edges, fanout, own_key, self.by_layer, position)
            node_ends.append(len(nodes))
            edge_ends.append(edges.shape[1])
        position[nodes] = -1
        self.positions.clean.append(position)
        source, target, entries = torch.from_numpy(edges)
        return SampledGraph(
            torch.from_numpy(nodes), source, target, entries, np.diff(node_ends).tolist(), np.diff(edge_ends).tolist()
        )


class DisjointSampler:
    """True ego-graphs: each seed has nodes of its own. They are numbered hop by hop, as PyG's are."""

    def __init__(self, graph: Adjacency, fanout: Sequence[int]) -> None:
        self.graph = graph
        self.fanout = [ALL if count < 0 else count for count in fanout]

    def __call__(self, seeds: Tensor, key: int) -> SampledGraph:
        indptr, indices, degree = map(as_array, (self.graph.indptr, self.graph.indices, self.graph.degree))
        count = len(degree)
        known = np.arange(len(seeds)) * count + as_array(seeds)  # a node and its seed, as one number
        first = 0
        hops = []
        nodes_per_hop = [len(seeds)]
        for fanout in self.fanout:
            frontier = known[first:]
            sizes = degree[frontier % count].astype(np.int64)
            owner = np.arange(len(frontier)).repeat(sizes.clip(max=fanout))
            entries = np.empty(len(owner), np.int64)
            _stratified(frontier, indptr[frontier % count], sizes, fanout, key, entries)
            reached = frontier[owner] // count * count + indices[entries]
            new = np.setdiff1d(reached, known)
            target = first + owner
            first = len(known)
            known = np.concatenate([known, new])
            order = np.argsort(known)
            hops.append(np.stack([order[np.searchsorted(known, reached, sorter=order)], target, entries]))
            nodes_per_hop.append(len(new))
        source, target, entries = torch.from_numpy(np.hstack(hops))
        seed, nodes = map(torch.from_numpy, np.divmod(known, count))
        return SampledGraph(nodes, source, target, entries, nodes_per_hop, [hop.shape[1] for hop in hops], seed)


class DeviceSampler:
    """The host waits for the device once before each hop and once at the end, to learn the sizes."""

    def __init__(self, graph: Adjacency, fanout: Sequence[int], by_layer: bool = False) -> None:
        self.by_layer = by_layer
        self.graph = graph
        self.fanout = [ALL if count < 0 else count for count in fanout]
        self.positions = Scratch(partial(torch.full, (len(graph.degree),), _UNSEEN, device=graph.degree.device))

    def __call__(self, seeds: Tensor, key: int) -> SampledGraph:
        graph = self.graph
        device = graph.degree.device
        nodes = sent(seeds, device)
        position = self.positions.take()
        position[nodes] = torch.arange(len(nodes), device=device)
        _, entries_read = self._sizes(nodes, torch.ones_like(nodes), 0)
        first = 0
        hops = []
        sizes = [len(nodes)]
        for hop, fanout in enumerate(self.fanout):
            known = len(nodes)
            if self.by_layer:
                owner, entries = self._lowest_ranked(nodes[first:], fanout, _salt(key, hop), *entries_read)
            else:
                owner, entries = self._stratified(nodes[first:], fanout, key, entries_read[0])
            neighbours = graph.indices[entries].long()

            # New nodes are numbered by first appearance, as in the compiled loop.
            arrival = torch.arange(known, known + len(entries), device=device)
            position.scatter_reduce_(0, neighbours, arrival, "amin")
            is_new = (position[neighbours] == arrival).long()
            count, entries_read = self._sizes(neighbours, is_new, hop + 1)
            new = neighbours.repeat_interleave(is_new, output_size=count)
            position[new] = arrival[:count]

            hops.append((position[neighbours], owner + first, entries))
            sizes.append(count)
            nodes = torch.cat([nodes, new])
            first = known
        self.positions.clean.append(position.index_fill_(0, nodes, _UNSEEN))
        source, target, entries = (torch.cat(parts) for parts in zip(*hops))
        return SampledGraph(nodes, source, target, entries, sizes, [len(hop[0]) for hop in hops])

    def _sizes(self, nodes: Tensor, is_new: Tensor, hop: int) -> tuple[int, list[int]]:
        """Count the new nodes, the edges that `hop` takes of theirs, and all of their edges."""
        degree = self.graph.degree[nodes] * is_new
        taken = degree.clamp(max=self.fanout[min(hop, len(self.fanout) - 1)])
        count, *edges = torch.stack([is_new, taken, degree]).sum(dim=1).tolist()
        return count, edges

    def _stratified(self, frontier: Tensor, fanout: int, key: int, count: int) -> tuple[Tensor, Tensor]:
        size = self.graph.degree[frontier].long()
        taken = size.clamp(max=fanout)
        owner, turn = expand_ranges(torch.zeros_like(taken), taken, count)
        place = strata_places((frontier ^ key)[owner], size[owner], taken[owner], turn)
        return owner, self.graph.indptr[frontier][owner] + place

    def _lowest_ranked(self, frontier: Tensor, fanout: int, salt: int, count: int, read: int) -> tuple[Tensor, Tensor]:
        starts = self.graph.indptr[frontier]
        size = self.graph.degree[frontier]
        owner, entries = expand_ranges(starts, size, read)
        turn = entries - starts[owner]
        rank = torch.where(size[owner] > fanout, ranks_of(self.graph.indices[entries].long(), salt), turn)
        kept = torch.repeat_interleave((turn < fanout).long(), output_size=count)
        return owner[kept], entries[torch.argsort(owner * 2**32 + rank)][kept]


def draw_edges(
    graph: Adjacency, count: int, random: np.random.Generator, into: Tensor | None = None, ends: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Edges, or those `into` some nodes, drawn uniformly with replacement: targets, sources, entries.

    `ends` is the running sum of those nodes' degrees, if it is at hand.
    """
    degree = graph.degree if into is None else graph.degree[into]
    ends = degree.cumsum(0) if ends is None else ends
    ranks = torch.as_tensor(random.integers(int(ends[-1]) if count else 1, size=count), device=degree.device)
    place = torch.searchsorted(ends, ranks, right=True)
    target = place if into is None else into[place]
    entries = graph.indptr[target] + ranks - (ends[place] - degree[place])
    return target, graph.indices[entries].long(), entries
