"""Training a method's candidates side by side, and keeping the one that validation chooses."""

from __future__ import annotations

import math
import time
from typing import Any

import torch

from inl_scale.config import Config
from inl_scale.errors import TrainingError
from inl_scale.fit.budget import Budget
from inl_scale.fit.checkpoint import Snapshot
from inl_scale.fit.selection import choose
from inl_scale.fit.validation import Best, Validator
from inl_scale.graph.manifest import VALID
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import View
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.finishing import finish
from inl_scale.inference.saved import SavedModel
from inl_scale.inference.tensor_file import prefixed
from inl_scale.methods.context import HeldOut
from inl_scale.methods.method import PLAIN, Proposal
from inl_scale.methods.table import METHODS, proposer_of
from inl_scale.models.predictor import Predictor
from inl_scale.ops.collectives import Group
from inl_scale.training.events import BestModel, Checkpoint, EpochsDone, Event, Link, Notice
from inl_scale.training.loop import DivergenceError, Position, epoch_figures, train_epoch
from inl_scale.training.setup import new_trainer
from inl_scale.training.trainer import Trainer


def propose(plain: Trainer, store: Store) -> Proposal:
    context = plain.context
    config = context.config
    schema = plain.model.schema
    proposer = proposer_of(METHODS[config.method])
    if not proposer.needs_settled_environments:
        return Proposal()
    plain.refresh(1)
    nodes = store.labelled(VALID)
    view = View(store, schema, store.tier_of(VALID, config.transductive), plain.model.dtype)
    valid = HeldOut(view, nodes, schema.targets(store, nodes))
    return proposer.propose(plain.model.architecture, plain.source, context, valid)


class NetworkFit:
    """Each candidate trains until its own patience runs out."""

    def __init__(
        self,
        store: Store,
        schema: Schema,
        config: Config,
        group: Group,
        link: Link,
        snapshot: Snapshot | None,
        budget: Budget,
        earlier: Predictor | None,
    ) -> None:
        self.store = store
        self.schema = schema
        self.config = config
        self.group = group
        self.link = link
        self.budget = budget
        self.out_of_time = False
        self.proposer = proposer_of(METHODS[config.method])
        inherited = snapshot.inherited if snapshot else None
        self.inherited = earlier.architecture if earlier else inherited
        environments = snapshot.environments if snapshot else None
        plain = new_trainer(store, schema, config, group, environments, self.inherited, earlier)
        self.proposal = snapshot.proposal if snapshot else propose(plain, store)
        self.trainers = {PLAIN: plain} | {name: plain.sibling(each) for name, each in self.proposal.others.items()}
        self.evaluator = Evaluator(
            store, group, config.transductive, config.standardize_domains, config.resident, config.eval_fanout
        )
        self.validator = Validator(self.evaluator, schema, self.proposal.valid_weight, len(self.trainers) > 1)
        self.position = Position()
        self.bests = {name: Best() for name in self.trainers}
        self.saved_at = time.monotonic()
        if snapshot:
            self._restore(snapshot)

    def run(self) -> None:
        try:
            while running := self._running():
                self._train_epoch(running)
                self._close_epoch(running)
                if not self._running() or len(self.position.history) % self.config.checkpoint_epochs == 0:
                    self._save()
        except DivergenceError as what:
            best = self.bests[self.leader]
            kept = f"The model of epoch {best.epoch} is kept" if best.model else "No epoch had finished"
            raise TrainingError(
                f"{what} stopped being finite in epoch {self.position.epoch}, by step {self.position.step}: "
                f"lower --lr or --penalty, or check the features for huge values. {kept}."
            ) from None

    @property
    def leader(self) -> str:
        return choose({name: self.bests[name] for name in self.proposal.preference}, self.schema.task.metric)

    def result(self) -> dict[str, Any]:
        """The chosen model's scores. This is the first look at the test nodes."""
        chosen = self.leader
        best = self.bests[chosen]
        saved = SavedModel.from_bytes(best.model)
        finish(saved, self.evaluator, self.config.seed, is_member=self.budget.splits is not None)
        self._send(BestModel(saved.to_bytes()))
        results = {chosen: self.evaluator.results(saved.model, self.budget.splits)}
        if chosen != PLAIN:
            results[PLAIN] = self.evaluator.results(
                SavedModel.from_bytes(self.bests[PLAIN].model).model, self.budget.splits
            )
        result = results[chosen] | {"best_epoch": best.epoch}
        result["selection"] = {"score": best.score, "reweighted": self.proposal.valid_weight is not None}
        scores = {name: each.score for name, each in self.bests.items()}
        result |= self.proposer.outcome(self.proposal, chosen, scores, results[PLAIN])
        if not self.config.quiet and (text := self.proposer.describe(result)):
            self._send(Notice(text))
        return result

    def _running(self) -> dict[str, Trainer]:
        done = self.position.epoch - 1
        patience = self.config.patience or math.inf
        if done >= self.config.epochs or self.out_of_time:
            return {}
        return {name: self.trainers[name] for name, best in self.bests.items() if done - best.epoch < patience}

    def _train_epoch(self, running: dict[str, Trainer]) -> None:
        for _ in train_epoch(self.trainers[PLAIN], running, self.position, self._send):
            if self.group.any(time.monotonic() - self.saved_at >= self.config.checkpoint_seconds):
                self._save()
            if self._time_is_up():
                return
        self._time_is_up()

    def _time_is_up(self) -> bool:
        self.out_of_time = math.isfinite(self.budget.deadline) and self.group.any(self.budget.is_spent)
        return self.out_of_time

    def _close_epoch(self, running: dict[str, Trainer]) -> None:
        position = self.position
        kept = self.bests[self.leader]
        scores = {}
        bests = {}
        for name, trainer in running.items():
            scores[name], bests[name] = self.validator.judge(trainer, position.epoch, self.bests[name])
        self.bests |= bests
        if self.bests[self.leader] is not kept:
            self._send(BestModel(self.bests[self.leader].model))

        shown = self.leader if self.leader in running else list(running)[-1]
        line = position.line | epoch_figures(self.trainers[shown], position.losses[shown]) | {"valid": scores[shown]}
        if len(self.trainers) > 1:
            line |= self.proposer.epoch_figures(shown, scores)
        self.position = Position(position.epoch + 1, 0, position.total_steps, history=[*position.history, line])
        self._send(EpochsDone(self.position.history))

    def _save(self) -> None:
        checkpoint = None
        if self.group.rank == 0:
            tensors: dict[str, torch.Tensor] = {}
            for name, trainer in self.trainers.items():
                tensors |= prefixed(trainer.state(), f"{name}.")
            snapshot = Snapshot(
                tensors=tensors,
                position=self.position,
                bests=self.bests,
                proposal=self.proposal,
                settings=self.config.identity(),
                trained_on=self.store.fingerprint,
                schema=self.schema,
                inherited=self.inherited,
            )
            checkpoint = Checkpoint(self.position.total_steps, snapshot.to_bytes())
        self.link.save(checkpoint)
        self.saved_at = time.monotonic()

    def _restore(self, snapshot: Snapshot) -> None:
        for name, trainer in self.trainers.items():
            trainer.restore(snapshot.state_of(name, trainer.state()))
        self.position = snapshot.position
        self.bests = snapshot.bests
        if model := self.bests[self.leader].model:
            SavedModel.from_bytes(model)  # which refuses another network with weights of the same shapes
            self._send(BestModel(model))
        self._send(EpochsDone(self.position.history))

    def _send(self, event: Event) -> None:
        if self.group.rank == 0:
            self.link.send(event)
