"""Fitting a method that proposes several models: they share each batch, and validation chooses among them."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from inl_scale.inference.saved import SavedModel
from inl_scale.inference.tensor_file import prefixed
from inl_scale.loader.plan import Step
from inl_scale.methods.known_shares import with_even_shares
from inl_scale.methods.method import PLAIN, Candidate, Proposal
from inl_scale.models.predictor import Predictor
from inl_scale.ops.keys import key_of, seed_torch
from inl_scale.training.checkpoint import Snapshot
from inl_scale.training.fit import Fit
from inl_scale.training.loop import Trainer
from inl_scale.training.progress import epoch_figures
from inl_scale.training.selection import choose
from inl_scale.training.state import restore, state_of
from inl_scale.training.validation import Best


def sibling(plain: Trainer, candidate: Candidate, even_shares: bool = False) -> Trainer:
    """Of another model, from the same initial weights, with the same loader and environments."""
    device = plain.group.device
    seed_torch(key_of(plain.config.seed, "weights"), device)
    model = Predictor(candidate.architecture, plain.model.schema).to(device)
    for name, values in candidate.buffers.items():
        model.get_buffer(name).copy_(torch.from_numpy(values.copy()))
    trainer = copy.copy(plain)
    if even_shares:
        context = plain.context
        trainer.context = replace(context, node_loss=with_even_shares(context.node_loss, context.domains))
    trainer.use(model)
    return trainer


class Race(Fit):
    """Each candidate trains until its own patience runs out. `best` is that of the leader."""

    def take_up(self, proposal: Proposal) -> None:
        super().take_up(proposal)
        others = {name: sibling(self.trainer, each, proposal.evens_shares) for name, each in proposal.others.items()}
        self.trainers = {PLAIN: self.trainer} | others
        self.bests = {name: Best() for name in self.trainers}

    def _leader(self) -> str:
        return choose(
            {name: self.bests[name] for name in self.proposal.preference}, self.trainer.model.schema.task.metric
        )

    def goes_on(self) -> bool:
        self.running = {name: self.trainers[name] for name, best in self.bests.items() if self.has_patience(best)}
        return bool(self.running)

    def take_steps(self, steps: list[Step]) -> Iterator[Tensor]:
        for number, batches in enumerate(self.trainer.loader.by_environment(steps), self.position.total_steps):
            yield torch.stack([trainer.take_step(batches, number) for trainer in self.running.values()])

    def record(self, shares_of_the_means: Tensor) -> None:
        for (name, trainer), figures in zip(self.running.items(), shares_of_the_means.tolist()):
            self.position.add(name, trainer, figures)

    def validate(self) -> dict[str, Any]:
        scores = {}
        for name, trainer in self.running.items():
            scores[name], self.bests[name] = self.validator.judge(trainer, self.position.epoch, self.bests[name])
        leader = self._leader()
        self.best = self.bests[leader]
        shown = leader if leader in self.running else list(self.running)[-1]
        line = epoch_figures(self.trainers[shown], self.position.losses[shown]) | {"valid": scores[shown]}
        for name, trainer in self.running.items():
            trainer.optimization.end_epoch(scores[name])
        return line | self.proposer.epoch_figures(shown, scores) if len(self.trainers) > 1 else line

    def state(self) -> tuple[dict[str, Tensor], dict[str, Best]]:
        tensors: dict[str, Tensor] = {}
        for name, trainer in self.trainers.items():
            tensors |= prefixed(state_of(trainer), f"{name}.")
        return tensors, self.bests

    def restore(self, snapshot: Snapshot) -> None:
        for name, trainer in self.trainers.items():
            restore(trainer, snapshot.state_of(name, state_of(trainer)))
        self.bests = snapshot.bests
        self.best = self.bests[self._leader()]

    def outcome(self, result: dict[str, Any]) -> dict[str, Any]:
        of_plain = result
        leader = self._leader()
        if leader != PLAIN:
            of_plain = self.evaluator.results(SavedModel.from_bytes(self.bests[PLAIN].model).model, self.budget.splits)
        scores = {name: each.score for name, each in self.bests.items()}
        return self.proposer.outcome(self.proposal, leader, scores, of_plain)
