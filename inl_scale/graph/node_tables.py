"""Filling per-node tables chunk by chunk, with the chunks shared among the workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from inl_scale.graph.view import View
from inl_scale.ops.blocks import Block
from inl_scale.ops.collectives import Group
from inl_scale.ops.layers import WIDE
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


def block_of(view: View, targets: Tensor, target: Tensor, source: Tensor, entries: Tensor) -> Block:
    pattern = Pattern(target, source, (len(targets), view.num_nodes))
    return Block(pattern, view.weights(entries), view.weighted_degree, targets)


def receptive_fields(view: View, nodes: Tensor, hops: int) -> list[Tensor]:
    """[h]: the nodes within h hops of `nodes`, or more when finding just those would not pay."""
    reached = torch.zeros(view.num_nodes, dtype=torch.bool, device=view.device).index_fill_(0, nodes, True)
    fields = [nodes]
    frontier = nodes
    for _ in range(hops):
        before = reached.clone()
        if 2 * len(fields[-1]) > view.num_nodes:
            reached[:] = True
        else:
            for chunk in view.chunks(frontier):
                reached.index_fill_(0, view.incoming(chunk)[1], True)
        frontier = (reached & ~before).nonzero().flatten()
        fields.append(reached.nonzero().flatten())
    return fields


def _held_as(rows: Tensor, narrow: bool) -> torch.dtype:
    is_wide = rows.dtype == torch.float32 and rows.ndim == 2 and rows.shape[1] >= WIDE
    return torch.bfloat16 if narrow and is_wide else rows.dtype


def _write(table: Tensor, places: Tensor, rows: Tensor) -> None:
    if table.device.type == "cpu" and table.dtype != torch.bfloat16:  # NumPy moves rows several times faster
        table.numpy()[places.numpy()] = rows.numpy(force=True)
    else:
        table.index_copy_(0, places, rows)


def map_nodes(
    view: View,
    nodes: Tensor,
    compute: Callable[[Tensor], tuple[Tensor, ...]],
    group: Group,
    takes_threads: bool = False,
    compact: bool = False,
    narrow: bool = False,
) -> tuple[Tensor, ...]:
    """Tables with a row for each node of the view, of which the rows of `nodes` are filled, on every worker.

    `compact` tables have just those rows, in the order of `nodes`. Wide `narrow` ones are held in bfloat16.
    Workers take a chunk for each of their threads and then exchange them, so none waits longer than that takes.
    """
    shapes = [widened(part) for part in compute(nodes[:0])]
    tables = tuple(
        scratch((len(nodes) if compact else view.num_nodes, *part.shape[1:]), _held_as(part, narrow), view.device)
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
                rows = (
                    own[index].to(table.dtype) if owner == group.rank else table.new_empty(len(chunk), *table.shape[1:])
                )
                if group.size > 1:
                    rows = group.share(rows.contiguous().to(group.device), owner)
                _write(table, places[start + position], rows.to(table.device))
    return tables


def neighbour_means(view: View, table: Tensor, group: Group) -> Tensor:
    """Return the weighted mean of each node's neighbours' rows."""
    return map_nodes(view, view.all_nodes(), lambda chunk: (full_block(view, chunk).mean(table),), group, True)[0]
