"""The one training loop. It runs alike in-process, under torchrun and under Ray Train."""

from __future__ import annotations

import copy
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from inl_scale.config import Config
from inl_scale.errors import TrainingError
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import VALID, Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.metrics import needs_thresholds, score, with_thresholds
from inl_scale.inference.saved import SavedModel
from inl_scale.ops.collectives import Group
from inl_scale.training.checkpoint import Position, Snapshot
from inl_scale.training.events import BestModel, Checkpoint, EpochsDone, Event, Link, Notice, Stepped
from inl_scale.training.learner import Learner

STEPS_BETWEEN_CHECKS = 10  # the host reads the loss and the clock only this often


@dataclass
class TrainingJob:
    """What is sent to each worker. `config` is resolved."""

    schema: Schema
    config: Config
    checkpoint: bytes | None = None

    def __call__(self, store: Store, group: Group, link: Link) -> dict[str, Any]:
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if self.config.precision == "tf32" else precision)
        try:
            with torch.random.fork_rng([group.device] if group.device.type == "cuda" else []), torch.enable_grad():
                return Loop(store, self.schema, self.config, group, link).run(link.restart_point() or self.checkpoint)
        finally:
            torch.set_float32_matmul_precision(precision)


class Loop:
    def __init__(self, store: Store, schema: Schema, config: Config, group: Group, link: Link) -> None:
        self.store, self.schema, self.config, self.group, self.link = store, schema, config, group, link
        self.learner = Learner(store, schema, config, group)
        self.evaluator = Evaluator(store, group, config.transductive, config.standardize_domains, config.resident)
        self.valid_labels = schema.labels(store, store.labelled(VALID))
        self.position = Position()
        self.best_model: bytes | None = None
        self.saved_at = time.monotonic()

    def run(self, checkpoint: bytes | None) -> dict[str, Any]:
        """Train, then score the model that did best on validation."""
        if checkpoint:
            self._restore(Snapshot.from_bytes(checkpoint))
        while not self._finished():
            self._train_epoch()
            self._close_epoch()
            if self._finished() or len(self.position.history) % self.config.checkpoint_epochs == 0:
                self._save()
        assert self.best_model is not None
        best = SavedModel.from_bytes(self.best_model).predictor
        return self.evaluator.results(best) | {"best_epoch": self.position.best_epoch}

    def _finished(self) -> bool:
        done, patience = self.position.epoch - 1, self.config.patience or math.inf
        return done >= self.config.epochs or done - self.position.best_epoch >= patience

    def _train_epoch(self) -> None:
        position, started = self.position, time.perf_counter()
        if position.step == 0:
            figures = self.learner.refresh(position.epoch)
            position.line = {"epoch": position.epoch, "loss": 0.0, "penalty": 0.0, "train_seconds": 0.0, **figures}
        steps = self.learner.plan(position.epoch)
        if position.total_steps == 0 and len(steps[0]) < self.group.size:
            self._send(
                Notice(
                    f"A step has {len(steps[0])} micro-batches for {self.group.size} workers, so some idle: lower --micro-batch or raise --batch-size."
                )
            )
        unread = []
        for values in self.learner.take_steps(steps[position.step :]):
            position.step += 1
            position.total_steps += 1
            unread.append(values)
            self._send(Stepped(position.epoch, position.step, len(steps)))
            if position.step % STEPS_BETWEEN_CHECKS and position.step < len(steps):
                continue
            loss, penalty = (self.group.sum_(torch.stack(unread).sum(dim=0)) / len(steps)).tolist()
            unread.clear()
            self._check_finite(loss, penalty)
            for name, value in (("loss", loss), ("penalty", penalty), ("train_seconds", time.perf_counter() - started)):
                position.line[name] += value
            overdue = time.monotonic() - self.saved_at >= self.config.checkpoint_seconds
            if position.step < len(steps) and self.group.any(overdue):
                self._save()
            started = time.perf_counter()

    def _check_finite(self, loss: float, penalty: float) -> None:
        if not math.isfinite(loss):
            self._diverged("the loss" if math.isfinite(penalty) else "the loss and its penalty")
        if not all(parameter.isfinite().all() for parameter in self.learner.model.parameters()):
            self._diverged("the weights")

    def _diverged(self, what: str) -> None:
        position = self.position
        kept = f"The model of epoch {position.best_epoch} is kept" if self.best_model else "No epoch had finished"
        raise TrainingError(
            f"{what} stopped being finite in epoch {position.epoch}, by step {position.step}: "
            f"lower --lr or --penalty, or check the features for huge values. {kept}."
        )

    def _close_epoch(self) -> None:
        position, schema, valid = self.position, self.schema, None
        if len(self.valid_labels):
            probabilities = self.evaluator.probabilities(self.learner.model, VALID)
            if not np.isfinite(probabilities).all():
                self._diverged("the predictions")
            if needs_thresholds(schema.metric):
                schema = with_thresholds(schema, probabilities, self.valid_labels)
            valid = score(schema, probabilities, self.valid_labels, schema.metric)
            # One worker's figure decides for all, so that rounding can never send them different ways.
            valid = float(self.group.share(torch.tensor(valid, dtype=torch.float64, device=self.group.device), 0))
        if valid is None or position.best_score is None or valid > position.best_score:
            if valid is not None and schema.thresholds is None:
                schema = with_thresholds(schema, probabilities, self.valid_labels)
            position.best_epoch, position.best_score = position.epoch, valid
            self._keep_as_best(schema)
        position.history.append(position.line | {"valid": valid})
        position.epoch, position.step, position.line = position.epoch + 1, 0, {}
        self._send(EpochsDone(position.history))

    def _keep_as_best(self, schema: Schema) -> None:
        model, config = copy.copy(self.learner.model), self.config
        model.schema = schema
        self.best_model = SavedModel(
            model, config.transductive, config.standardize_domains, self.store.fingerprint, self.learner.environments
        ).to_bytes()
        self._send(BestModel(self.best_model))

    def _save(self) -> None:
        checkpoint = None
        if self.group.rank == 0:
            snapshot = Snapshot(
                self.learner.state(), self.position, self.best_model, self.config.identity(), self.store.fingerprint
            )
            checkpoint = Checkpoint(self.position.total_steps, snapshot.to_bytes())
        self.link.save(checkpoint)
        self.saved_at = time.monotonic()

    def _restore(self, snapshot: Snapshot) -> None:
        self.learner.restore(snapshot.tensors)
        self.position, self.best_model = snapshot.position, snapshot.best_model
        self._send(EpochsDone(self.position.history))
        if self.best_model:
            self._send(BestModel(self.best_model))

    def _send(self, event: Event) -> None:
        if self.group.rank == 0:
            self.link.send(event)
