"""Filling per-node tables chunk by chunk, with the chunks shared among the workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from inl_scale.graph.view import View
from inl_scale.ops.block import Block
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import scratch
from inl_scale.ops.sparse import Pattern, widened


def full_block(view: View, targets: Tensor, most: int = -1, with_edge_attr: bool = False) -> Block:
    """The visible edges into `targets`, or `most` for each, with sources under their numbers in the view."""
    target, source, entries = view.incoming(targets, most)
    block = block_of(view, targets, target, source, entries)
    block.edge_attr = view.edge_attr(entries) if with_edge_attr else None
    if most < 0:
        return block
    return replace(block, weight=block.weight * view.sample_scale(targets, most)[block.pattern.row])


def block_of(view: View, targets: Tensor, target: Tensor, source: Tensor, entries: Tensor) -> Block:
    pattern = Pattern(target, source, (len(targets), view.num_nodes))
    return Block(pattern, view.weights(entries), view.weighted_degree, targets)


def map_nodes(
    view: View, nodes: Tensor, compute: Callable[[Tensor], tuple[Tensor, ...]], group: Group
) -> tuple[Tensor, ...]:
    """Tables with a row for each node of the view, of which the rows of `nodes` are filled, on every worker.

    Workers take one chunk each and then exchange them, so none waits longer than a chunk takes.
    """
    shapes = [widened(part) for part in compute(nodes[:0])]
    tables = tuple(scratch((view.num_nodes, *part.shape[1:]), part.dtype, view.device) for part in shapes)
    chunks = list(view.chunks(nodes))
    for start in range(0, len(chunks), group.size):
        turn = chunks[start : start + group.size]
        own = compute(turn[group.rank]) if group.rank < len(turn) else ()
        for owner, chunk in enumerate(turn):
            for index, table in enumerate(tables):
                rows = widened(own[index]) if owner == group.rank else table.new_empty(len(chunk), *table.shape[1:])
                if group.size > 1:
                    rows = group.share(rows.contiguous().to(group.device), owner)
                table.index_copy_(0, chunk, rows.to(table.device))
    return tables


def neighbour_means(view: View, table: Tensor, group: Group) -> Tensor:
    """For every node, the weighted mean of its neighbours' rows."""
    return map_nodes(view, view.all_nodes(), lambda chunk: (full_block(view, chunk).mean(table),), group)[0]
