"""Filling per-node tables chunk by chunk, with the chunks shared among the workers."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from inl_scale.graph.view import View
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import scratch
from inl_scale.ops.sparse import widened
from inl_scale.sampling.batch import full_block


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
