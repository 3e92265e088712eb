"""EERM's environments (Wu et al., 2022): K editors that flip edges so as to pull the risks apart.

The published editors are dense n x n tables. These score a node's sampled edges, and a few sampled
non-neighbours, by a low-rank product of the two ends' features, so their cost is linear in the batch.
"""

from __future__ import annotations

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn

from inl_scale.loader.plan import MicroBatch, Step, StepBatches, repeat_for_each
from inl_scale.methods.context import Context
from inl_scale.methods.method import Method
from inl_scale.methods.objective import Objective
from inl_scale.methods.source import EnvironmentSource
from inl_scale.models.predictor import Predictor
from inl_scale.ops.blocks import Blocks
from inl_scale.ops.keys import key_of
from inl_scale.ops.layers import Affine, seed_torch
from inl_scale.ops.sparse import Pattern, sddmm, spmm

EERM = Method("editors", "eerm", penalties=(1 / 3, 0.5, 1, 2, 5))
RANK = 8
STRANGERS = 5

Part = tuple[MicroBatch, Blocks]


def with_strangers(batch: Blocks) -> tuple[Blocks, Tensor, Tensor]:
    """Add `STRANGERS` edges of weight 0 into each node that has a sample, from the batch's other nodes.

    Returns the batch, which of its edges are new, and which may be flipped: no self-loop or repeat.
    """
    device = batch.n_id.device
    within = batch.nodes_within
    # A stranger comes from no further out than a neighbour could, so that layers can still be trimmed.
    reach = torch.cat(
        [torch.full((end - start,), far, device=device) for start, end, far in zip([0, *within], within, within[1:])]
    ).repeat_interleave(STRANGERS)
    added = torch.arange(len(reach), device=device) // STRANGERS
    target = torch.cat([batch.target, added])
    source = torch.cat([batch.source, torch.randint(2**62, reach.shape, device=device) % reach])
    keys, order = (target * within[-1] + source).sort(stable=True)
    target = target[order]
    source = source[order]
    allowed = (keys != keys.roll(1)) | (order == 0)
    edges_within = [edges + STRANGERS * min(nodes, within[-2]) for edges, nodes in zip(batch.edges_within, within)]
    weight = torch.cat([batch.weight, batch.weight.new_zeros(len(added))])[order]
    widened = replace(batch, source=source, target=target, weight=weight, edges_within=edges_within, edited=True)
    if batch.sample_scale is not None:
        widened.sample_scale = torch.cat([batch.sample_scale, weight.new_ones(len(added))])[order]
    if batch.edge_attr is not None:  # a new edge has the mean features
        widened.edge_attr = nn.functional.pad(batch.edge_attr, (0, 0, 0, len(added)))[order]
    return widened, order >= len(batch.target), allowed & (source != target)


class Editor(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.ends = Affine(features, 2 * RANK)
        self.preference_for_new = nn.Parameter(torch.zeros(()))

    def forward(self, batch: Blocks, flips: int) -> tuple[Blocks, Tensor]:
        """The edited batch, and the log-probability of each edited node's draws."""
        batch, new, allowed = with_strangers(batch)
        count = batch.nodes_within[-2]
        row = batch.target
        as_target, as_source = self.ends(batch.x).tanh().split(RANK, dim=1)  # bounded, so exp is safe
        logits = sddmm(
            Pattern(row, batch.source, (count, len(as_source)), may_repeat=True), as_target[:count], as_source
        )
        logits = logits + 4 * self.preference_for_new.tanh() * new
        mass = logits.exp() * allowed
        total = mass.new_zeros(count).index_add(0, row, mass).clamp(min=1e-30)
        with torch.no_grad():
            # The draws of node v fall in [v, v + 1) of one running sum; a node with no choice gets a filler.
            sizes = torch.zeros_like(total).index_add(0, row, torch.ones_like(mass))
            chance = torch.where(total[row] > 1e-30, mass / total[row], 1 / sizes[row]).double()
            chance /= chance.new_zeros(count).index_add(0, row, chance)[row]
            draws = torch.rand(count, flips, dtype=torch.float64, device=row.device)
            draws += torch.arange(count, device=row.device)[:, None]
            drawn = torch.searchsorted(chance.cumsum(0), draws, right=True).clamp(max=max(len(row) - 1, 0))
            flipped = torch.zeros_like(allowed).index_fill_(0, drawn.flatten(), True) & allowed
            # A sampled edge stands for several real ones, and a flip removes one of them.
            weight = (batch.weight + flipped * torch.where(new, 1, -1)).clamp(min=0)
        log_chance = ((logits[drawn] - total.log()[:, None]) * allowed[drawn]).sum(dim=1)
        return replace(batch, weight=weight), log_chance


class Editors(EnvironmentSource):
    optimizer: torch.optim.Optimizer
    splits_seeds = False
    follows_the_model = True
    reads_one_graph = True
    settings_read = ("environments", "flips", "editor_steps", "editor_lr")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.editors = nn.ModuleList(Editor(context.view.schema.width) for _ in range(self.count))
        self.editors.to(context.group.device, context.view.dtype)
        # The variance of risks is tiny, and the usual epsilon would swamp its gradient.
        self.optimizer = torch.optim.Adam(self.editors.parameters(), context.config.editor_lr, eps=1e-12, fused=True)

    def plan(self, epoch: int) -> list[Step]:
        return [repeat_for_each(step, self.count) for step in super().plan(epoch)]

    def edit(self, model: Predictor, batches: StepBatches) -> StepBatches:
        steps = self.context.config.editor_steps
        for turn in range(steps):
            self.climb(model, batches, turn)
        edited = list(map(copy.copy, batches))
        with torch.no_grad():
            for micro, batch in zip(batches.micro_batches, edited):
                batch.blocks = self._edited((micro, batch.blocks), steps)[0]
        return StepBatches(edited, batches.micro_batches, batches.step)

    def _edited(self, part: Part, turn: int) -> tuple[Blocks, Tensor]:
        micro, batch = part
        seed_torch(key_of(micro.key, "edit", micro.environment, turn), self.context.group.device)
        return self.editors[micro.environment](batch, self.context.config.flips)

    def climb(self, model: Predictor, batches: StepBatches, turn: int) -> Tensor:
        """Take one REINFORCE step up the variance of the K risks, and return that variance."""
        step = batches.step
        parts = [(micro, batch.blocks) for micro, batch in zip(batches.micro_batches, batches)]
        context = self.context
        parameters = list(self.editors.parameters())
        places = {}
        seeds = 0
        for micro in step[: len(step) // self.count]:
            places[micro.key] = slice(seeds, seeds + len(micro.seeds))
            seeds += len(micro.seeds)
        losses = parameters[0].new_zeros(self.count, seeds)
        drawn = []
        for micro, batch in (part for part in parts if len(part[0].seeds)):
            edited, log_chance = self._edited((micro, batch), turn)
            with torch.no_grad():
                seed_torch(micro.key, context.group.device)
                losses[micro.environment, places[micro.key]] = context.node_loss(model(edited), edited)
            drawn.append((micro, edited.pattern(0), log_chance))
        risks = context.group.sum_(losses).mean(dim=1)
        # dVar/dR_k times each seed's loss, with the same seed's mean loss over the views as the baseline.
        advantage = (risks - risks.mean())[:, None] * (losses - losses.mean(dim=0)) * (2 / losses.numel())
        self.optimizer.zero_grad()
        for micro, first_hop, log_chance in drawn:
            own = advantage[micro.environment, places[micro.key]]
            # A node's flips answer for its own loss, and for that of each seed that reads it.
            credit = spmm(first_hop.transposed, own.new_ones(len(first_hop.row)), own[:, None])[:, 0]
            credit[: len(own)] += own
            count = min(len(credit), len(log_chance))
            (-credit[:count] @ log_chance[:count]).backward()
        context.group.sum_gradients_(parameters)
        self.optimizer.step()
        return risks.var(correction=0)


class Eerm(Objective):
    """Var_e R_e + beta * mean_e R_e."""

    def forward(self, means: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        variance = means[:, 0].var(correction=0)
        return variance + self.weight * means[:, 0].mean(), variance
