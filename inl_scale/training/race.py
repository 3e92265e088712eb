"""Fitting a method that proposes several models: they share each batch, and validation chooses among them."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from inl_scale.graph.manifest import VALID
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.saved import SavedModel
from inl_scale.inference.tensor_file import prefixed
from inl_scale.loader.plan import Step
from inl_scale.methods.context import HeldOut
from inl_scale.methods.method import PLAIN, Candidate, Proposal, Proposer
from inl_scale.methods.table import METHODS, proposer_of
from inl_scale.models.predictor import Predictor
from inl_scale.ops.keys import key_of, seed_torch
from inl_scale.training.checkpoint import Snapshot
from inl_scale.training.events import Notice
from inl_scale.training.fit import Fit
from inl_scale.training.loop import Trainer
from inl_scale.training.progress import epoch_figures
from inl_scale.training.selection import choose
from inl_scale.training.state import restore, state_of
from inl_scale.training.validation import Best, Validator


def propose(plain: Trainer, store: Store) -> Proposal:
    config = plain.config
    schema = plain.model.schema
    plain.refresh(1)
    nodes = store.labelled(VALID)
    view = View(store, schema, store.tier_of(VALID, config.transductive), plain.model.dtype)
    valid = HeldOut(view, nodes, schema.targets(store, nodes))
    return proposer_of(METHODS[config.method]).propose(plain.model.architecture, plain.source, plain.context, valid)


def sibling(plain: Trainer, candidate: Candidate) -> Trainer:
    """Of another model, from the same initial weights, with the same loader and environments."""
    device = plain.group.device
    seed_torch(key_of(plain.config.seed, "weights"), device)
    model = Predictor(candidate.architecture, plain.model.schema).to(device)
    for name, values in candidate.buffers.items():
        model.get_buffer(name).copy_(torch.from_numpy(values.copy()))
    trainer = copy.copy(plain)
    trainer.use(model)
    return trainer


class Race(Fit):
    """Each candidate trains until its own patience runs out. `best` is that of the leader."""

    @property
    def proposer(self) -> Proposer:
        return proposer_of(METHODS[self.config.method])

    def begin(self, snapshot: Snapshot | None) -> None:
        self.proposal = snapshot.proposal if snapshot else propose(self.trainer, self.store)
        others = {name: sibling(self.trainer, each) for name, each in self.proposal.others.items()}
        self.trainers = {PLAIN: self.trainer} | others
        self.bests = {name: Best() for name in self.trainers}
        self.validator = Validator(self.evaluator, self.trainer.model.schema, self.proposal.valid_weight, bool(others))
        super().begin(snapshot)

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
        return line | self.proposer.epoch_figures(shown, scores) if len(self.trainers) > 1 else line

    def state(self) -> tuple[dict[str, Tensor], dict[str, Best], Proposal]:
        tensors: dict[str, Tensor] = {}
        for name, trainer in self.trainers.items():
            tensors |= prefixed(state_of(trainer), f"{name}.")
        return tensors, self.bests, self.proposal

    def restore(self, snapshot: Snapshot) -> None:
        for name, trainer in self.trainers.items():
            restore(trainer, snapshot.state_of(name, state_of(trainer)))
        self.bests = snapshot.bests
        self.best = self.bests[self._leader()]

    def result(self) -> dict[str, Any]:
        result = of_plain = super().result()
        leader = self._leader()
        if leader != PLAIN:
            of_plain = self.evaluator.results(SavedModel.from_bytes(self.bests[PLAIN].model).model, self.budget.splits)
        scores = {name: each.score for name, each in self.bests.items()}
        result |= self.proposer.outcome(self.proposal, leader, scores, of_plain)
        if not self.config.quiet and (text := self.proposer.describe(result)):
            self.send(Notice(text))
        return result
