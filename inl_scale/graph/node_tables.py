"""Filling per-node tables chunk by chunk, with the chunks shared among the workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from inl_scale.graph.view import View
from inl_scale.ops.blocks import Block
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import scratch
from inl_scale.ops.sparse import Pattern, widened
from inl_scale.ops.threads import in_parallel, thread_count


def full_block(view: View, targets: Tensor, most: int = -1, with_edge_attr: bool = False) -> Block:
    """The visible edges into `targets`, or `most` for each, with sources under their numbers in the view."""
    target, source, entries = view.incoming(targets, most)
    block = block_of(view, targets, target, source, entries)
    block.edge_attr = view.edge_attr(entries) if with_edge_attr else None
    if most < 0:
        return block
    return replace(block, weight=block.weight * view.sample_scale(targets, most)[block.pattern.row])


class NodeRows:
    """A table with a row for each of some nodes, indexed by the nodes' own numbers. Any other node gets some row."""

    def __init__(self, nodes: Tensor, table: Tensor) -> None:
        self.nodes, self.order = nodes.sort()
        self.table = table

    def __getitem__(self, nodes: Tensor) -> Tensor:
        places = torch.searchsorted(self.nodes, nodes.contiguous()).clamp(max=len(self.nodes) - 1)
        return self.table[self.order[places]]


def block_of(view: View, targets: Tensor, target: Tensor, source: Tensor, entries: Tensor) -> Block:
    pattern = Pattern(target, source, (len(targets), view.num_nodes))
    return Block(pattern, view.weights(entries), view.weighted_degree, targets)


def map_nodes(
    view: View,
    nodes: Tensor,
    compute: Callable[[Tensor], tuple[Tensor, ...]],
    group: Group,
    takes_threads: bool = False,
    compact: bool = False,
) -> tuple[Tensor, ...]:
    """Tables with a row for each node of the view, of which the rows of `nodes` are filled, on every worker.

    `compact` tables have just those rows, in the order of `nodes`.
    Workers take a chunk for each of their threads and then exchange them, so none waits longer than that takes.
    """
    shapes = [widened(part) for part in compute(nodes[:0])]
    tables = tuple(
        scratch((len(nodes) if compact else view.num_nodes, *part.shape[1:]), part.dtype, view.device)
        for part in shapes
    )
    chunks = list(view.chunks(nodes))
    places = torch.arange(len(nodes), device=nodes.device).split(list(map(len, chunks))) if compact else chunks
    at_once = min(group.gather_objects(thread_count())) if takes_threads and group.device.type == "cpu" else 1
    for start in range(0, len(chunks), at_once * group.size):
        turn = chunks[start : start + at_once * group.size]
        computed = iter(in_parallel(compute, turn[group.rank :: group.size]))
        for position, chunk in enumerate(turn):
            owner = position % group.size
            own = next(computed) if owner == group.rank else ()
            for index, table in enumerate(tables):
                rows = widened(own[index]) if owner == group.rank else table.new_empty(len(chunk), *table.shape[1:])
                if group.size > 1:
                    rows = group.share(rows.contiguous().to(group.device), owner)
                table.index_copy_(0, places[start + position], rows.to(table.device))
    return tables


def neighbour_means(view: View, table: Tensor, group: Group) -> Tensor:
    """For every node, the weighted mean of its neighbours' rows."""
    return map_nodes(view, view.all_nodes(), lambda chunk: (full_block(view, chunk).mean(table),), group, True)[0]
