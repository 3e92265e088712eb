"""Fitting one network: its epochs, its validation, its checkpoints, and at last its scores."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from inl_scale.config.training import Budget
from inl_scale.graph.manifest import VALID
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.finishing import finish
from inl_scale.inference.saved import SavedModel
from inl_scale.loader.plan import Step
from inl_scale.methods.context import HeldOut
from inl_scale.methods.method import PLAIN, Proposal
from inl_scale.methods.table import METHODS, proposer_of
from inl_scale.models.predictor import Architecture
from inl_scale.training.checkpoint import Snapshot, restore, state_of
from inl_scale.training.events import BestModel, Channel, Checkpoint, EpochsDone, Event, Notice, Stepped
from inl_scale.training.loop import Trainer
from inl_scale.training.progress import DivergenceError, Position, epoch_figures
from inl_scale.training.selection import choose
from inl_scale.training.setup import sibling
from inl_scale.training.validation import Best, Validator
from inl_scale.utils.errors import TrainingError
from inl_scale.utils.tensor_file import prefixed

STEPS_BETWEEN_CHECKS = 10  # the host reads the loss and the clock only this often
LEARNING = 0.98  # of a constant answer's loss


def propose(trainer: Trainer, store: Store) -> Proposal:
    """What the method settles before training, with validation in view."""
    config = trainer.config
    schema = trainer.model.schema
    nodes = store.labelled(VALID)
    view = partial(View, store, schema, store.tier_of(VALID, config.transductive), trainer.model.dtype)
    domains = None if store.domains is None else store.domains[nodes]
    valid = HeldOut(view, schema.task, nodes, schema.targets(store, nodes), domains)
    proposer = proposer_of(METHODS[config.method])
    if proposer.needs_settled_environments:
        trainer.refresh(1)
    return proposer.propose(trainer.model.architecture, trainer.source, trainer.context, valid)


class Fit:
    """Trains a list of models on the same batches, each until its patience runs out. `best` is that of the leader."""

    def __init__(
        self, trainer: Trainer, store: Store, channel: Channel, budget: Budget, inherited: Architecture | None
    ) -> None:
        self.trainer = trainer
        self.store = store
        self.channel = channel
        self.budget = budget
        self.inherited = inherited
        self.config = config = trainer.config
        self.group = trainer.group
        self.evaluator = Evaluator(
            store, self.group, config.transductive, resident=config.resident, fanout=config.eval_fanout
        )
        self.proposer = proposer_of(METHODS[config.method])
        self.position = Position()
        self.best = Best()
        self.constant_loss = self.group.share_object(trainer.context.node_loss.of_a_constant_answer())
        self.out_of_time = False
        self.saved_at = time.monotonic()

    def begin(self, snapshot: Snapshot | None) -> None:
        self.take_up(snapshot.proposal if snapshot else propose(self.trainer, self.store))
        if snapshot is None:
            return
        self.restore(snapshot)
        self.position = snapshot.position
        if self.best.model:
            SavedModel.from_bytes(self.best.model)  # which refuses another network with weights of the same shapes
            self.send(BestModel(self.best.model))
        self.send(EpochsDone(self.position.history))

    def take_up(self, proposal: Proposal) -> None:
        self.proposal = proposal
        schema = self.trainer.model.schema
        self.validator = Validator(self.evaluator, schema, proposal.valid_weight, has_rivals=bool(proposal.others))
        others = {name: sibling(self.trainer, each, proposal.evens_shares) for name, each in proposal.others.items()}
        self.trainers = {PLAIN: self.trainer} | others
        self.bests = {name: Best() for name in self.trainers}

    def _leader(self) -> str:
        return choose(
            {name: self.bests[name] for name in self.proposal.preference}, self.trainer.model.schema.task.metric
        )

    def run(self) -> None:
        try:
            while self.goes_on():
                self._train_epoch()
                self._close_epoch()
                if not self.goes_on() or len(self.position.history) % self.config.checkpoint_epochs == 0:
                    self._save()
        except DivergenceError as what:
            kept = f"The model of epoch {self.best.epoch} is kept" if self.best.model else "No epoch had finished"
            raise TrainingError(
                f"{what} stopped being finite in epoch {self.position.epoch}, by step {self.position.step}: "
                f"lower --lr or --penalty, or check the features for huge values. {kept}."
            ) from None

    def result(self) -> dict[str, Any]:
        """The kept model's scores. This is the first look at the test nodes."""
        saved = SavedModel.from_bytes(self.best.model)
        finish(saved, self.evaluator, self.config.seed, is_member=self.budget.splits is not None)
        self.send(BestModel(saved.to_bytes()))
        selection = {"score": self.best.score, "reweighted": self.validator.weight is not None}
        result = self.evaluator.results(saved.model, self.budget.splits)
        result |= {"best_epoch": self.best.epoch, "selection": selection}
        result |= self.outcome(result)
        if not self.config.quiet and (text := self.proposer.describe(result)):
            self.send(Notice(text))
        return result

    def outcome(self, result: dict[str, Any]) -> dict[str, Any]:
        of_plain = result
        leader = self._leader()
        if leader != PLAIN:
            of_plain = self.evaluator.results(SavedModel.from_bytes(self.bests[PLAIN].model).model, self.budget.splits)
        scores = {name: each.score for name, each in self.bests.items()}
        return self.proposer.outcome(self.proposal, leader, scores, of_plain)

    def has_patience(self, best: Best) -> bool:
        done = self.position.epoch - 1
        return (
            done < self.config.epochs
            and not self.out_of_time
            and (
                done - (best.rose_at or best.epoch) < (self.config.patience or math.inf) or not self._has_begun_to_learn
            )
        )

    @property
    def _has_begun_to_learn(self) -> bool:
        """Whether the training loss has left the plateau of a constant answer, where validation is only noise."""
        return any(line["loss"] < LEARNING * self.constant_loss for line in self.position.history)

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

    def _train_epoch(self) -> None:
        """Or the rest of one. It may stop early, if time is up."""
        position = self.position
        started = time.perf_counter()
        if position.step == 0:
            position.line = {"epoch": position.epoch, "train_seconds": 0.0, **self.trainer.refresh(position.epoch)}
        steps = self.trainer.plan(position.epoch)
        if position.total_steps == 0 and len(steps[0]) < self.group.size:
            idle = f"A step has {len(steps[0])} micro-batches for {self.group.size} workers, so some idle"
            self.send(Notice(f"{idle}: lower --micro-batch or raise --batch-size."))

        unread = []
        for figures in self.take_steps(steps[position.step :]):
            unread.append(figures)
            position.step += 1
            position.total_steps += 1
            self.send(Stepped(position.epoch, position.step, len(steps)))
            is_last = position.step == len(steps)
            if position.step % STEPS_BETWEEN_CHECKS and not is_last:
                continue
            self.record(self.group.sum_(torch.stack(unread).sum(dim=0)) / len(steps))
            unread.clear()
            position.line["train_seconds"] += time.perf_counter() - started
            if not is_last and self.group.any(time.monotonic() - self.saved_at >= self.config.checkpoint_seconds):
                self._save()
            self.out_of_time = math.isfinite(self.budget.deadline) and self.group.any(self.budget.is_spent)
            if self.out_of_time:
                break
            started = time.perf_counter()
        seeds = sum(len(micro.seeds) for step in steps[: position.step] for micro in step)
        position.line["nodes_per_second"] = seeds / position.line["train_seconds"]

    def _close_epoch(self) -> None:
        position = self.position
        kept = self.best
        line = position.line | self.validate()
        if self.best is not kept:
            self.send(BestModel(self.best.model))
        self.position = Position(position.epoch + 1, 0, position.total_steps, history=[*position.history, line])
        self.send(EpochsDone(self.position.history))

    def _save(self) -> None:
        checkpoint = None
        if self.group.rank == 0:
            tensors, bests = self.state()
            snapshot = Snapshot(
                tensors=tensors,
                position=self.position,
                bests=bests,
                proposal=self.proposal,
                settings=self.config.identity(),
                trained_on=self.store.fingerprint,
                schema=self.trainer.model.schema,
                inherited=self.inherited,
            )
            checkpoint = Checkpoint(self.position.total_steps, snapshot.to_bytes())
        self.channel.save(checkpoint)
        self.saved_at = time.monotonic()

    def send(self, event: Event) -> None:
        if self.group.rank == 0:
            self.channel.send(event)
