"""Uniform samples of the training graph's edges, with both ends as seeds, for whole-graph statistics."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from inl_scale.methods.context import Context
from inl_scale.ops.keys import key_of, stream
from inl_scale.ops.sparse import Pattern
from inl_scale.sampling.batch import Batch
from inl_scale.sampling.plan import MicroBatch, cut

WHOLE_GRAPH_BATCHES = 8
WHOLE_GRAPH_ENTRIES = 1 << 19


@dataclass
class DrawnEdges:
    batch: Batch
    pairs: Pattern  # between seeds
    weight: Tensor


def fits_one_batch(context: Context) -> bool:
    view = context.view
    return view.num_nodes <= WHOLE_GRAPH_BATCHES * context.config.batch_size and view.num_entries <= WHOLE_GRAPH_ENTRIES


def drawn_edges(context: Context, steps: int, *name: int | str) -> Iterator[list[DrawnEdges]]:
    """This worker's part of each of `steps` draws. A small graph gives all its edges, as one reused batch."""
    view = context.view
    config = context.config
    group = context.group
    whole = fits_one_batch(context)

    def sample(draws: list[tuple[np.ndarray, Tensor, Tensor, Tensor]], step: int) -> list[DrawnEdges]:
        plan = [MicroBatch(draw[0], key_of(config.seed, *name, step, index)) for index, draw in enumerate(draws)]
        parts = []
        for position, batch in context.ego_graphs.own_batches(plan):
            seeds, target, source, entries = draws[position]
            pairs = Pattern(
                target.to(group.device), source.to(group.device), (len(seeds), len(seeds)), may_repeat=not whole
            )
            parts.append(DrawnEdges(batch, pairs, view.weights(entries).to(group.device)))
        return parts

    if whole:
        yield from repeat(sample([(np.arange(view.num_nodes), *view.incoming(view.all_nodes()))], 0), steps)
        return
    for step in range(steps):
        count = max(1, config.batch_size // 2)
        target, source, entries = view.draw_edges(count, stream(config.seed, *name, step))
        draws = []
        for piece in cut(np.arange(count), max(1, config.micro_batch // 2)):
            seeds, ends = torch.stack([target[piece], source[piece]]).unique(return_inverse=True)
            draws.append((seeds.cpu().numpy(), ends[0], ends[1], entries[piece]))
        yield sample(draws, step)
