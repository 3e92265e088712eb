"""Uniform samples of a loader's edges, with both ends as seeds, for statistics of the whole graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from inl_scale.loader.plan import MicroBatch, cut, shard
from inl_scale.loader.samplers import draw_edges
from inl_scale.ops.blocks import Blocks
from inl_scale.ops.keys import key_of, stream
from inl_scale.ops.sparse import Pattern, expand_ranges

if TYPE_CHECKING:
    from inl_scale.loader.neighbor_loader import NeighborLoader

WHOLE_GRAPH_BATCHES = 8
WHOLE_GRAPH_ENTRIES = 1 << 19

_Draw = tuple[Tensor, Tensor, Tensor, Tensor]  # seeds; targets and sources among them; entries


@dataclass
class DrawnEdges:
    blocks: Blocks
    pairs: Pattern  # between seeds
    weight: Tensor


class EdgeDraws:
    """A graph that may hold test nodes gives only the edges into the loader's input nodes."""

    def __init__(
        self, loader: NeighborLoader, device: torch.device, batch_size: int, with_neighbours: bool = True
    ) -> None:
        self.with_neighbours = with_neighbours
        self.loader = loader
        self.device = device
        self.batch_size = batch_size
        self.source = loader.own_source()
        self.graph = self.source.graph
        self.into = loader.input_data.node.long() if self.source.holds_test_nodes else None
        degree = self.graph.degree if self.into is None else self.graph.degree[self.into]
        self.ends = degree.to(torch.long, copy=True).cumsum_(0)
        self.count = int(self.ends[-1]) if len(degree) else 0
        self.fits_one_batch = len(degree) <= WHOLE_GRAPH_BATCHES * batch_size and self.count <= WHOLE_GRAPH_ENTRIES

    def _sampled(self, steps: list[list[_Draw]], *name: int | str) -> Iterator[list[DrawnEdges]]:
        """Sample later steps while the caller computes, which is possible since no draw depends on the model."""
        group = self.loader.group_and_seed()[0]
        shares = []
        for step, draws in enumerate(steps):
            plan = [MicroBatch(draw[0].cpu().numpy(), key_of(*name, step, index)) for index, draw in enumerate(draws)]
            shares.append([(draws[at], plan[at]) for at in shard(plan, group.rank, group.size)])
        blocks = self.loader.blocks_of_each([micro for share in shares for _, micro in share], self.with_neighbours)
        for share in shares:
            yield [self._with_blocks(draw, next(blocks)) for draw, _ in share]

    def _with_blocks(self, draw: _Draw, blocks: Blocks) -> DrawnEdges:
        seeds, target, source, entries = draw
        may_repeat = blocks.edited or not self.fits_one_batch
        pairs = Pattern(target.to(self.device), source.to(self.device), (len(seeds), len(seeds)), may_repeat)
        weight = self.source.weights(entries).to(self.device, blocks.weight.dtype)
        return DrawnEdges(blocks.to(self.device), pairs, weight)

    def _all_edges(self) -> _Draw:
        graph = self.graph
        nodes = torch.arange(len(graph.degree), device=graph.degree.device) if self.into is None else self.into
        target, entries = expand_ranges(graph.indptr[nodes], graph.degree[nodes])
        seeds, places = torch.cat([nodes, graph.indices[entries].long()]).unique(return_inverse=True)
        return seeds, places[target], places[len(nodes) :], entries

    def draws(self, steps: int, *name: int | str) -> Iterator[list[DrawnEdges]]:
        """Yield this rank's part of each of `steps` draws. A small graph gives all its edges, as one reused batch."""
        if self.fits_one_batch:
            return repeat(next(self._sampled([[self._all_edges()]], *name)), steps)
        return self._sampled([self._drawn(stream(*name, step)) for step in range(steps)], *name)

    def _drawn(self, random: np.random.Generator) -> list[_Draw]:
        """Return one step's edges, cut into micro-batches."""
        count = max(1, self.batch_size // 2) * bool(self.count)
        target, source, entries = draw_edges(self.graph, count, random, self.into, self.ends)
        draws = []
        for piece in cut(np.arange(count), max(1, self.loader.micro_batch // 2)):
            seeds, ends = torch.stack([target[piece], source[piece]]).unique(return_inverse=True)
            draws.append((seeds, ends[0], ends[1], entries[piece]))
        return draws
