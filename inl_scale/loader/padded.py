"""Samples of fixed shape for a GPU: each seed's tree of neighbours, for all of a worker's micro-batches at once.

A node has a slot for each neighbour that it may sample, and an empty slot weighs nothing. No size depends on the
graph, so the host never waits for the device. A node's neighbours are those that `CompiledSampler` gives it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import mul

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.view import View
from inl_scale.loader.plan import MicroBatch, Step
from inl_scale.loader.samplers import strata_places
from inl_scale.ops.blocks import Blocks
from inl_scale.ops.sparse import Pattern, dense, sent

MOST_SLOTS = 1024  # in a seed's tree
WIDEST = 256  # features; a tree repeats a node as often as it is reached
_ROUNDED_TO = 32  # seeds, so that few shapes occur


def can_be_padded(view: View, fanout: Sequence[int]) -> bool:
    has_rows_at_hand = view.reader.sparse is None and view.reader.sharded is None
    is_small = min(fanout) > 0 and np.prod(fanout) <= MOST_SLOTS and view.schema.width <= WIDEST
    return bool(has_rows_at_hand and is_small and view.num_entries)


class _PaddedPattern(Pattern):
    """Each target of a hop has `fanout` entries in a row, so sums need no scatter."""

    def __init__(self, col: Tensor, shape: tuple[int, int], hops: list[tuple[int, int]], has_leaves: bool) -> None:
        super().__init__(col, col, shape)
        self.hops = hops  # targets and fan-out
        self.has_leaves = has_leaves

    def _by_target(self, values: Tensor) -> list[Tensor]:
        parts = _split(values, [targets * fanout for targets, fanout in self.hops])
        return [part.unflatten(0, hop) for part, hop in zip(parts, self.hops)]

    def _sources(self, x: Tensor) -> list[Tensor]:
        """Leaves lie in the order of their entries, and are most of the tree."""
        cols = self._by_target(self.col)
        # Under `vmap`, the derivative of `index_select` would make a call for each micro-batch.
        inner = [x.gather(0, col.reshape(-1, 1).expand(-1, x.shape[1])) for col in cols[: len(cols) - self.has_leaves]]
        leaves = [x[self.shape[0] :]] * self.has_leaves
        return [rows.unflatten(0, hop) for rows, hop in zip(inner + leaves, self.hops)]

    def row_sums(self, values: Tensor) -> Tensor:
        return _joined([part.sum(dim=1) for part in self._by_target(values)])

    def plain_product(self, weight: Tensor, x: Tensor) -> Tensor:
        pairs = zip(self._by_target(weight), self._sources(x))
        return _joined([(own[..., None] * rows).sum(dim=1) for own, rows in pairs])

    def plain_dots(self, a: Tensor, b: Tensor) -> Tensor:
        pairs = zip(_split(a[:, None], [targets for targets, _ in self.hops]), self._sources(b))
        return _joined([(own * rows).sum(dim=2).flatten() for own, rows in pairs])


def _split(values: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    return [values] if len(sizes) == 1 else values.split(sizes)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


@dataclass
class PaddedBlocks(Blocks):
    """One micro-batch's blocks, from its row of each stacked tensor."""

    fanout: tuple[int, ...] = field(default=())

    @classmethod
    def of_row(cls, tensors: dict[str, Tensor], fanout: tuple[int, ...]) -> PaddedBlocks:
        seeds = tensors["is_seed"].shape[0]
        nodes_within = list(accumulate(accumulate(fanout, mul, initial=seeds)))
        edges_within = [each - seeds for each in (*nodes_within[1:], nodes_within[-1])]
        source = tensors["source"]
        optional = {name: tensors.get(name) for name in ("summary", "labels", "edge_attr")}
        edges = (source, source, tensors["weight"], tensors["degree"])
        return cls(tensors["is_seed"], *edges, nodes_within, edges_within, tensors["x"], fanout=fanout, **optional)  # type: ignore[arg-type]

    def pattern(self, hops: int) -> Pattern:
        count = min(hops + 1, len(self.fanout))
        targets = np.diff([0, *self.nodes_within[:count]]).tolist()
        shape = (self.nodes_within[count - 1], self.nodes_within[count])
        col = self.source[: self.edges_within[count - 1]]
        return _PaddedPattern(col, shape, list(zip(targets, self.fanout)), count == len(self.fanout))


def _first_slots(earlier: Tensor, nodes: Tensor, slots: Tensor) -> Tensor:
    """A node that an earlier hop has reached keeps the sample that it got there."""
    ordered, order = earlier.sort(dim=1, stable=True)
    place = torch.searchsorted(ordered, nodes).clamp(max=earlier.shape[1] - 1)
    return order.gather(1, place).where(ordered.gather(1, place) == nodes, slots)


def _padded(share: list[MicroBatch], step: Step) -> Tensor:
    """A row of each one's key and seeds, and then -1. The width follows the whole step, so no worker changes it."""
    width = -(-max(len(micro.seeds) for micro in step) // _ROUNDED_TO) * _ROUNDED_TO
    rows = np.full((len(share), 1 + width), -1)
    for row, micro in zip(rows, share):
        row[: 1 + len(micro.seeds)] = [micro.key, *micro.seeds]
    return torch.from_numpy(rows)


def sample_padded(view: View, share: list[MicroBatch], step: Step, fanout: tuple[int, ...]) -> dict[str, Tensor]:
    """Sample in fixed shapes, on the graph's device. `nodes` has -1 in an empty slot."""
    keys, frontier = sent(_padded(share, step), view.device).tensor_split([1], dim=1)
    is_seed = is_there = frontier >= 0
    nodes = frontier
    hops = []
    for hop, most in enumerate(fanout, 1):
        owner = frontier.clamp(min=0)[..., None]
        degree = view.degree[owner] * is_there[..., None]
        size = degree.clamp(min=1)
        taken = size.clamp(max=most)
        turn = torch.arange(most, device=view.device)
        is_filled = turn < degree
        entries = (
            (view.indptr[owner] + strata_places(owner ^ keys[..., None], size, taken, turn)) * is_filled
        ).flatten(1)
        scale = (size.to(view.dtype) / taken * is_filled).flatten(1)
        is_there = is_filled.flatten(1)
        frontier = view.indices[entries].long().masked_fill(~is_there, -1)
        slots = torch.arange(nodes.shape[1], nodes.shape[1] + frontier.shape[1], device=view.device).expand_as(frontier)
        hops.append((_first_slots(nodes, frontier, slots) if hop < len(fanout) else slots, entries, scale))
        nodes = torch.cat([nodes, frontier], dim=1)
    source, entries, weight = (torch.cat(parts, dim=1) for parts in zip(*hops))
    nodes = nodes.clamp(min=0)
    return {
        "key": keys[:, 0].int(),
        "is_seed": is_seed,
        "nodes": nodes,
        "source": source,
        "entries": entries,
        "weight": weight * view.weights(entries.flatten()).view_as(entries) if view.weighted else weight,
        "degree": view.weighted_degree_of(nodes.flatten()).view_as(nodes),
        "x": dense(view.features(nodes.flatten())).unflatten(0, nodes.shape),
    }
