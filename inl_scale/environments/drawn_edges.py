"""Uniform samples of the training graph's edges, with both ends as seeds, for whole-graph statistics."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from inl_scale.environments.source import Context
from inl_scale.models.masks import TopEdgeMask
from inl_scale.ops.keys import key_of, stream
from inl_scale.ops.sparse import Pattern
from inl_scale.sampling.batch import Batch
from inl_scale.sampling.plan import MicroBatch, cut

WHOLE_GRAPH_BATCHES = 8
WHOLE_GRAPH_ENTRIES = 1 << 19
_CUT_BINS = 1 << 16
_CUT_RANGE = 8.0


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


@torch.no_grad()
def place_cut(mask: TopEdgeMask, context: Context, epoch: int) -> None:
    """Set the cut so that `keep_edges` of the whole graph's edges pass, from an all-reduced histogram."""
    if not context.view.num_entries or context.config.keep_edges == 1:
        return
    counts = torch.zeros(_CUT_BINS, dtype=torch.long, device=context.group.device)
    for parts in drawn_edges(context, 1 if fits_one_batch(context) else 4, "cut", epoch):
        for part in parts:
            place = (mask.between_seeds(part.batch, part.pairs).asinh() / _CUT_RANGE + 1) / 2
            counts += (place * _CUT_BINS).long().clamp(0, _CUT_BINS - 1).bincount(minlength=_CUT_BINS)
    below = context.group.sum_(counts).cumsum(0)
    first_kept = (below <= (1 - context.config.keep_edges) * below[-1]).sum().double()
    mask.cut.copy_(((2 * first_kept / _CUT_BINS - 1) * _CUT_RANGE).sinh())
